#include "quantize/weights.h"

#include "numerics/accumulator.h"

namespace bitfold {

QuantizedWeights quantize_weights(const Layer& layer, WeightFormat format,
                                  std::optional<float> input_scale, ThreadPool& pool) {
  const Tensor matrix = layer.matrix();
  const Grid grid = weight_grid(format.bits);
  const bool shared = format.granularity == Granularity::kTensor;
  const Range whole = shared ? range_of(matrix.values<float>()) : Range{};
  QuantizedWeights result{Tensor(DType::kInt8, matrix.shape()), std::vector<float>(layer.outputs)};

  pool.for_each(layer.outputs, [&](int64_t row, int) {
    const std::span<const float> weights = row_of<float>(matrix, row);
    float& scale = result.scales[row];
    scale = choose_symmetric(shared ? whole : range_of(weights), grid).scale;
    if (!input_scale) return;
    const float bias = layer.bias != nullptr ? layer.bias->values<float>()[row] : 0;
    scale = std::max(scale, min_weight_scale(weights, bias, *input_scale, kActivationGrid));
  });
  if (shared) std::ranges::fill(result.scales, std::ranges::max(result.scales));

  std::vector<ErrorSums> errors(layer.outputs);
  pool.for_each(layer.outputs, [&](int64_t row, int) {
    const std::span<const float> weights = row_of<float>(matrix, row);
    const QuantParams params{result.scales[row], 0};
    int8_t* codes = &result.codes.mutable_values<int8_t>()[row * layer.depth()];
    std::vector<float> restored(weights.size());
    for (size_t i = 0; i < weights.size(); ++i) {
      const int32_t code = quantize_value(weights[i], params, grid);
      codes[i] = static_cast<int8_t>(code);
      restored[i] = dequantize_value(code, params);
    }
    errors[row].add(weights, restored);
  });
  for (const ErrorSums& error : errors) result.error.add(error);
  return result;
}

}  // namespace bitfold
