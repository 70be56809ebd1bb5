#pragma once

#include <vector>

#include "base/thread_pool.h"
#include "kernels/kernel_set.h"
#include "ops/linear/layout.h"
#include "ops/window.h"

namespace bitfold {

/// The driver of KernelSet::flat_depthwise.
class FlatDepthwisePlan {
 public:
  FlatDepthwisePlan(const LayerShape& shape, const KernelSet& kernels, int32_t input_zero,
                    int threads);

  /// Whether the set has the kernel, and the window is wide enough to gain by it.
  static bool suits(const LayerShape& shape, const KernelSet& kernels);
  /// How many columns the weights and the epilogue have, with the first channels repeated.
  static int64_t padded_columns(const LayerShape& shape) { return shape.outputs + kFlatLanes; }
  /// From int8 [channel][tap].
  static Tensor pack(const LayerShape& shape, const Tensor& weights);

  int64_t scratch_bytes() const { return threads_ * plane_bytes_; }
  static std::string name() { return "depthwise int8"; }
  /// A rough time on one core.
  double cycles() const { return cycles_; }
  int64_t weight_bytes() const { return window_.y.kernel * groups_ * 4 * window_.channels; }

  void run(const void* input, const Tensor& packed, const Epilogue& epilogue, std::byte* scratch,
           ThreadPool& pool) const;

 private:
  void add_column(int64_t first, int64_t end);

  Window window_;
  void (*kernel_)(const FlatDepthwiseCall& call);
  int32_t input_zero_;
  int threads_;
  int64_t groups_;
  WindowParts parts_;
  int64_t plane_bytes_;
  std::vector<FlatColumn> columns_;
  std::vector<RowPiece> pieces_;
  double cycles_;
};

}  // namespace bitfold
