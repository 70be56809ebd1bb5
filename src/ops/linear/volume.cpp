#include "ops/linear/volume.h"

#include <array>
#include <cstring>

#include "ops/fusion.h"
#include "ops/layer_weights.h"
#include "ops/linear/layer.h"
#include "ops/strided.h"
#include "ops/window.h"

namespace bitfold {
namespace {

struct VolumeRows {
  WindowAxis z;
  WindowAxis y;
  int64_t row_bytes;

  int64_t taps() const { return z.kernel * y.kernel; }

  /// Copies the rows under the windows of one row of the output.
  void gather(const std::byte* volume, int64_t plane, int64_t row, int zero, std::byte* to) const {
    for (int64_t tap = 0; tap < taps(); ++tap, to += row_bytes) {
      const int64_t from_z = tap_position(z, plane, tap / y.kernel);
      const int64_t from_y = tap_position(y, row, tap % y.kernel);
      if (from_z >= 0 && from_z < z.input && from_y >= 0 && from_y < y.input) {
        std::memcpy(to, volume + (from_z * y.input + from_y) * row_bytes, row_bytes);
      } else {
        std::memset(to, zero, row_bytes);
      }
    }
  }
};

}  // namespace

Step bind_volume_layer(const Binding& binding, std::span<const WindowAxis> axes, int64_t groups) {
  const int64_t images = binding.shape(kLayerInput)[0];
  const int64_t channels = binding.shape(kLayerInput).back();
  const VolumeRows rows{axes[0], axes[1],
                        axes[2].input * channels * addressable_bytes(binding.dtype(kLayerInput))};
  const WindowAxis stacked{.input = element_count(Shape{rows.y.output, rows.taps()}),
                           .output = rows.y.output,
                           .kernel = rows.taps(),
                           .stride = rows.taps()};
  const LayerShape shape{.window = {stacked, axes[2], channels},
                         .groups = groups,
                         .outputs = binding.output_shape().back()};
  const Step layer = bind_layer(binding, shape, 0);

  const int64_t staged_bytes = round_up(element_count(Shape{stacked.input, rows.row_bytes}), 64);
  const int64_t outputs = shape.pixels() * shape.outputs;
  const int64_t output_bytes = outputs * addressable_bytes(binding.outputs[0].dtype);
  const int64_t residual_bytes =
      binding.has(kLayerResidual) ? outputs * addressable_bytes(binding.dtype(kLayerResidual)) : 0;
  const bool dynamic = binding.has(kLayerRanges);
  const int32_t fixed_zero = Fusion::of(binding.node).input.value_or(QuantParams{}).zero_point;
  const auto run = [=](const Call& call) {
    std::array<const void*, kLayerInputs> inputs{call.scratch};
    for (int64_t plane = 0; plane < images * rows.z.output; ++plane) {
      const int64_t image = plane / rows.z.output;
      const DynamicRange* range =
          dynamic ? call.input<DynamicRange>(kLayerRanges) + image : nullptr;
      const std::byte* volume =
          call.input<std::byte>(kLayerInput) + image * rows.z.input * rows.y.input * rows.row_bytes;
      call.pool.for_each(rows.y.output, [&](int64_t row, int /*thread*/) {
        rows.gather(volume, plane % rows.z.output, row, dynamic ? range->zero_point : fixed_zero,
                    call.scratch + row * rows.taps() * rows.row_bytes);
      });
      inputs[kLayerRanges] = range;
      if (residual_bytes > 0) {
        inputs[kLayerResidual] = call.input<std::byte>(kLayerResidual) + plane * residual_bytes;
      }
      void* output = call.output<std::byte>() + plane * output_bytes;
      layer.run({inputs, {&output, 1}, call.scratch + staged_bytes, call.pool});
    }
  };
  return {.run = run,
          .kernel = layer.kernel + ", 3-D",
          .scratch_bytes = staged_bytes + layer.scratch_bytes,
          .macs = layer.macs * images * rows.z.output,
          .integer = layer.integer};
}

}  // namespace bitfold
