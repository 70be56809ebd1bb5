// The one driver of the GEMM kernels. It cuts the output into bands that fit the L2 cache, and a
// task is one band times some panels of weights. A band whose input needs padding or widening is
// first copied to the thread's own scratch; any other is read in place.
#pragma once

#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/kernel_set.h"
#include "ops/linear/panels.h"
#include "ops/linear/tiling.h"

namespace bitfold {

class GemmPlan {
 public:
  /// `input_zero` is the code of zero in an integer input, or absent if the epilogue's ranges give
  /// it. `packed_bits` is that of the Panels.
  GemmPlan(const LayerShape& shape, const PanelLayout& layout, const KernelSet& kernels,
           std::optional<int32_t> input_zero, int packed_bits, int threads);

  int64_t scratch_bytes() const { return threads_ * thread_bytes(); }
  /// The kernel and its tile, as in "gemm int8 6x64".
  std::string name() const;
  /// A rough time on one core.
  double cycles() const;
  int64_t weight_bytes() const { return layout_.bytes(); }

  void run(const void* input, const Panels& panels, const Epilogue& epilogue, std::byte* scratch,
           ThreadPool& pool) const;

 private:
  struct PlannedBand : Band {
    size_t tiling;
  };

  /// The start of a thread's scratch: what the rest holds, which is a staged band and then an
  /// expanded panel or the band's PairedTerms.
  struct alignas(64) Held {
    int64_t band = -1;
    int64_t panel = -1;
  };

  int64_t thread_bytes() const;
  void plan_bands(const std::vector<Band>& bands);
  void stage(const Band& band, const std::byte* input, const DynamicRange* ranges,
             std::byte* staged) const;
  void run_task(int64_t task, const std::byte* input, const Panels& panels,
                const Epilogue& epilogue, std::byte* scratch) const;

  LayerShape shape_;
  PanelLayout layout_;
  const KernelSet* kernels_;
  std::optional<int32_t> input_zero_;
  int packed_bits_;
  int threads_;
  /// The size of the input's elements, before any widening.
  int64_t element_bytes_;
  bool staged_;
  int64_t staged_bytes_ = 0;
  int64_t term_bytes_ = 0;
  int64_t task_panels_ = 1;
  int64_t band_tasks_ = 1;
  std::vector<PlannedBand> bands_;
  std::vector<Tiling> tilings_;
};

}  // namespace bitfold
