#pragma once

#include <cstddef>

#include "base/tensor.h"
#include "kernels/kernel_set.h"
#include "ops/linear/layout.h"

namespace bitfold {

/// Weights as a model holds them.
struct WeightSource {
  const std::byte* data;
  /// [output][channel][tap] if false; [channel][output] if true, as a MatMul has them.
  bool outputs_last;
};

/// The room that pack_panel() works in.
int64_t packing_scratch_bytes(const PanelLayout& layout);

/// Writes one panel to its place in `packed`, which is PanelLayout::bytes() long.
void pack_panel(const LayerShape& shape, const PanelLayout& layout, int64_t index,
                WeightSource source, const KernelSet& kernels, std::byte* packed,
                std::byte* scratch);

Tensor pack_panels(const LayerShape& shape, const PanelLayout& layout, WeightSource source,
                   const KernelSet& kernels);

/// Packs [channel][tap] weights as DepthwiseCall wants them.
Tensor pack_depthwise(const Tensor& weights, const DepthwiseKernel& kernel);

}  // namespace bitfold
