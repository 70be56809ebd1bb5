#pragma once

#include <vector>

#include "base/thread_pool.h"
#include "ops/linear/layout.h"
#include "ops/window.h"

namespace bitfold {

/// The driver of the depthwise kernels, for layers with one input and one output in each group.
class DepthwisePlan {
 public:
  DepthwisePlan(const LayerShape& shape, const DepthwiseKernel& kernel, int64_t element_bytes,
                int32_t input_zero, int threads);

  int64_t scratch_bytes() const { return threads_ * plane_bytes_; }
  std::string name() const { return name_; }
  /// A rough time on one core.
  double cycles() const { return cycles_; }
  int64_t weight_bytes() const { return std::ssize(taps_) * window_.channels; }

  void run(const void* input, const Tensor& packed, const Epilogue& epilogue, std::byte* scratch,
           ThreadPool& pool) const;

 private:
  Window window_;
  DepthwiseKernel kernel_;
  int32_t input_zero_;
  int threads_;
  int64_t plane_width_;
  WindowParts parts_;
  int64_t plane_bytes_;
  std::vector<int32_t> taps_;
  std::string name_;
  double cycles_;
};

}  // namespace bitfold
