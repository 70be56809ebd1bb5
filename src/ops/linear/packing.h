#pragma once

#include <cstddef>

#include "base/tensor.h"
#include "kernels/kernel_set.h"
#include "ops/linear/layout.h"

namespace bitfold {

/// Weights as a model holds them.
struct WeightSource {
  const std::byte* data;
  /// In elements. Either outputs are neighbours, as in a MatMul's matrix, or each one's weights
  /// are.
  int64_t output_stride;
  int64_t depth_stride;

  WeightSource from(int64_t output, int64_t element_bytes) const {
    return {data + output * output_stride * element_bytes, output_stride, depth_stride};
  }
};

/// `axis` is that of the outputs.
WeightSource source_of(const Tensor& weights, int64_t axis);

/// The room that pack_panel() works in.
int64_t packing_scratch_bytes(const PanelLayout& layout);

/// Packs the first `columns` outputs of `source` as one panel.
void pack_panel(const LayerShape& shape, const PanelLayout& layout, int64_t columns,
                WeightSource source, const KernelSet& kernels, std::byte* packed,
                std::byte* scratch);

Tensor pack_panels(const LayerShape& shape, const PanelLayout& layout, WeightSource source,
                   const KernelSet& kernels);

/// Packs [channel][tap] weights as DepthwiseCall wants them.
Tensor pack_depthwise(const Tensor& weights, const DepthwiseKernel& kernel);

}  // namespace bitfold
