#include "ops/linear/winograd_weights.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "ops/linear/packing.h"

namespace bitfold {
namespace {

/// `y = weights[0] a + weights[1] b + weights[2] c`, for three rows that lie `stride` apart.
void combine_rows(const float* weights, const float* rows, int64_t stride, float* __restrict y,
                  int64_t count) {
  const float a = weights[0];
  const float b = weights[1];
  const float c = weights[2];
  for (int64_t i = 0; i < count; ++i)
    y[i] = a * rows[i] + b * rows[stride + i] + c * rows[2 * stride + i];
}

/// Transforms and rounds the filters of one output at a time.
class FilterTransformer {
 public:
  FilterTransformer(int side, int64_t channels, const KernelSet& kernels)
      : g_(side == 2 ? winograd::kSmallFilter : winograd::kFilter),
        channels_(channels),
        kernels_(kernels.elementwise),
        floats_((9 + 3 + 1) * channels),
        planes_(9 * channels) {}

  /// Takes them as [channel][3][3].
  void load(const int8_t* filters) {
    kernels_.transpose(1, filters, 9, planes_.data(), channels_, channels_, 9);
    std::ranges::copy(planes_, floats_.begin());
  }

  /// Writes the codes of one tap, and returns their scale. The taps of a row must come together.
  float round_tap(int y, int x, int8_t* codes) {
    float* line = &floats_[9 * channels_];
    float* values = &floats_[12 * channels_];
    if (x == 0) combine_rows(g_.at[y], floats_.data(), 3 * channels_, line, 3 * channels_);
    combine_rows(g_.at[x], line, channels_, values, channels_);
    const Extremes range = kernels_.extremes(values, channels_);
    const float scale = std::max(std::max(range.high, -range.low) / 127, kMinScale);
    auto* bytes = reinterpret_cast<uint8_t*>(codes);
    kernels_.quantize(values, scale, 128, 255, bytes, channels_);
    std::transform(bytes, bytes + channels_, bytes, [](uint8_t code) { return code ^ 0x80; });
    return scale;
  }

 private:
  const winograd::Transform& g_;
  int64_t channels_;
  const ElementwiseKernels& kernels_;
  /// The nine planes, three of them combined for a row of taps, and one tap.
  std::vector<float> floats_;
  std::vector<int8_t> planes_;
};

/// What a tap makes of a tile of ones.
float constant_response(int side, int tap) {
  const auto row_sum = [&](int row) {
    const float* entries = input_transform(side).at[row];
    return std::accumulate(entries, entries + side + 2, 0.0F);
  };
  return row_sum(tap / (side + 2)) * row_sum(tap % (side + 2));
}

}  // namespace

WinogradWeights::WinogradWeights(const WinogradChoice& choice, const Tensor& codes,
                                 std::vector<int32_t> given_bias, int32_t input_zero,
                                 const KernelSet& kernels)
    : layout(LayerShape::of_product(1, codes.shape()[1], codes.shape()[0]), kernels.int8_gemm),
      side(choice.side),
      taps(choice.taps()),
      panels(DType::kInt8, {taps * layout.bytes()}),
      offsets(Tensor::zeros(DType::kInt32, {taps * layout.padded_columns()})),
      scales(Tensor::zeros(DType::kFloat32, offsets.shape())),
      bias(std::move(given_bias)),
      padding(codes.shape()[1], static_cast<uint8_t>(input_zero)) {
  const int64_t channels = codes.shape()[1];
  const int64_t lanes = layout.kernel.lanes;
  bias.resize(layout.padded_columns() + lanes * layout.kernel.vectors);
  std::vector<QuantParams> inputs;
  for (int tap = 0; tap < taps; ++tap) {
    const QuantParams params =
        inputs.emplace_back(choose_affine(choice.ranges[tap], unsigned_grid(8)));
    const float shift = static_cast<float>(input_zero) * constant_response(side, tap);
    input_factors.push_back(1 / params.scale);
    input_offsets.push_back(static_cast<float>(params.zero_point) - shift / params.scale);
  }

  FilterTransformer transformer(side, channels, kernels);
  std::vector<int8_t> rounded(taps * layout.width * channels);
  Tensor scratch(DType::kUint8, {packing_scratch_bytes(layout)});
  for (int64_t index = 0; index < layout.panels(); ++index) {
    const PanelLayout::Panel panel = layout.panel(index);
    const auto row_of = [&](int tap, int64_t column) {
      return &rounded[(tap * layout.width + column) * channels];
    };
    for (int64_t column = 0; column < panel.columns; ++column) {
      transformer.load(codes.values<int8_t>().data() +
                       (panel.first_output + column) * channels * 9);
      for (int tap = 0; tap < taps; ++tap) {
        int8_t* row = row_of(tap, column);
        const float scale =
            transformer.round_tap(tap / choice.points(), tap % choice.points(), row);
        const int64_t at =
            panel.first_column * taps + tap * round_up(panel.columns, lanes) + column;
        scales.mutable_values<float>()[at] = scale * inputs[tap].scale;
        offsets.mutable_values<int32_t>()[at] =
            -inputs[tap].zero_point * std::reduce(row, row + channels, 0);
      }
    }
    for (int tap = 0; tap < taps; ++tap) {
      pack_panel(LayerShape::of_product(1, channels, panel.columns), layout, panel.columns,
                 {reinterpret_cast<const std::byte*>(row_of(tap, 0)), channels, 1}, kernels,
                 panels.data() + panel.offset_bytes * taps + tap * panel.bytes, scratch.data());
    }
  }
}

}  // namespace bitfold
