#include "ops/linear/packing.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"

namespace bitfold {
namespace {

/// Puts `count` outputs' weights in the order of the layout's runs, one output a row. Leaves the
/// padding as it is.
void gather_rows(const LayerShape& shape, const PanelLayout& layout, WeightSource source,
                 int64_t count, const KernelSet& kernels, std::byte* rows) {
  const int size = layout.kernel.weight_bytes;
  const int64_t channels = shape.group_inputs();
  const int64_t taps = shape.taps();
  const auto transpose = kernels.elementwise.transpose;
  if (source.depth_stride != 1) {
    transpose(size, source.data, source.depth_stride, rows, layout.depth, channels, count);
    return;
  }
  for (int64_t output = 0; output < count; ++output) {
    const std::byte* from = source.from(output, size).data;
    std::byte* to = rows + output * layout.depth * size;
    if (taps == 1) {
      std::memcpy(to, from, channels * size);
    } else if (layout.depth == taps * channels) {
      transpose(size, from, taps, to, channels, channels, taps);
    } else {
      for (int64_t run = 0; run < taps / layout.run_taps; ++run) {
        transpose(size, from + run * layout.run_taps * size, taps,
                  to + run * layout.run_length * size, channels, channels, layout.run_taps);
      }
    }
  }
}

/// Makes one step of a panel from four rows of a matrix that lie `stride` apart.
void interleave_four_rows(const std::byte* __restrict rows, int64_t stride, int64_t columns,
                          std::byte* __restrict step) {
  for (int64_t column = 0; column < columns; ++column) {
    step[4 * column] = rows[column];
    step[4 * column + 1] = rows[stride + column];
    step[4 * column + 2] = rows[2 * stride + column];
    step[4 * column + 3] = rows[3 * stride + column];
  }
}

}  // namespace

WeightSource source_of(const Tensor& weights, int64_t axis) {
  const int64_t row = weights.size() / weights.shape()[0];
  return axis == 0 ? WeightSource{weights.data(), row, 1} : WeightSource{weights.data(), 1, row};
}

int64_t packing_scratch_bytes(const PanelLayout& layout) {
  return round_up(layout.kernel.lanes * layout.depth * layout.kernel.weight_bytes, 64);
}

void pack_panel(const LayerShape& shape, const PanelLayout& layout, int64_t columns,
                WeightSource source, const KernelSet& kernels, std::byte* packed,
                std::byte* scratch) {
  const GemmKernel& kernel = layout.kernel;
  const int step_bytes = kernel.group * kernel.weight_bytes;
  const int64_t steps = layout.depth / kernel.group;
  const bool padded_runs = layout.depth != shape.taps() * shape.group_inputs();
  // A MatMul's matrix of bytes is nearly in order already, and each line of it is read only once.
  if (source.depth_stride != 1 && kernel.weight_bytes == 1 && kernel.group == 4 && !padded_runs &&
      shape.taps() == 1 && columns % kernel.lanes == 0) {
    for (int64_t step = 0; step < steps; ++step) {
      interleave_four_rows(source.data + 4 * step * source.depth_stride, source.depth_stride,
                           columns, packed + 4 * step * columns);
    }
    return;
  }
  for (int64_t column = 0; column < columns; column += kernel.lanes) {
    const int64_t count = std::min<int64_t>(kernel.lanes, columns - column);
    if (padded_runs || count < kernel.lanes) std::memset(scratch, 0, packing_scratch_bytes(layout));
    gather_rows(shape, layout, source.from(column, kernel.weight_bytes), count, kernels, scratch);
    kernels.elementwise.transpose(step_bytes, scratch, steps, packed + column * step_bytes,
                                  round_up(columns, kernel.lanes), kernel.lanes, steps);
  }
}

Tensor pack_panels(const LayerShape& shape, const PanelLayout& layout, WeightSource source,
                   const KernelSet& kernels) {
  Tensor packed(DType::kUint8, {layout.bytes()});
  Tensor scratch(DType::kUint8, {packing_scratch_bytes(layout)});
  for (int64_t index = 0; index < layout.panels(); ++index) {
    const PanelLayout::Panel panel = layout.panel(index);
    pack_panel(shape, layout, panel.columns,
               source.from(panel.first_output, layout.kernel.weight_bytes), kernels,
               packed.data() + panel.offset_bytes, scratch.data());
  }
  return packed;
}

Tensor pack_depthwise(const Tensor& weights, const DepthwiseKernel& kernel) {
  const int64_t channels = weights.shape()[0];
  const int64_t taps = weights.size() / channels;
  const int64_t steps = ceil_div(taps, kernel.group);
  const int64_t size = bits_of(weights.dtype()) / 8;
  Tensor packed = Tensor::zeros(
      weights.dtype(), {ceil_div(channels, kernel.block), steps, kernel.block, kernel.group});
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t lane =
          (channel / kernel.block * steps + step) * kernel.block + channel % kernel.block;
      const int64_t tap = step * kernel.group;
      std::memcpy(packed.data() + lane * kernel.group * size,
                  weights.data() + (channel * taps + tap) * size,
                  std::min<int64_t>(kernel.group, taps - tap) * size);
    }
  }
  return packed;
}

}  // namespace bitfold
