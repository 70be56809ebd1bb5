#include "quantize/weights.h"

#include "numerics/accumulator.h"
#include "quantize/error_feedback.h"

namespace bitfold {
namespace {

float bias_of_row(const Layer& layer, int64_t row) {
  return layer.bias != nullptr ? layer.bias->values<float>()[row] : 0;
}

std::vector<float> choose_weight_scales(const Layer& layer, const Tensor& matrix,
                                        const WeightRecipe& recipe,
                                        std::optional<float> input_scale, ThreadPool& pool) {
  const bool shared = recipe.granularity == Granularity::kTensor;
  const Range whole = shared ? range_of(matrix.values<float>()) : Range{};
  std::vector<float> scales(layer.outputs);
  pool.for_each(layer.outputs, [&](int64_t row, int) {
    const std::span<const float> weights = row_of<float>(matrix, row);
    scales[row] =
        choose_symmetric(shared ? whole : range_of(weights), weight_grid(recipe.bits)).scale;
    if (!input_scale) return;
    scales[row] = std::max(scales[row], min_weight_scale(weights, bias_of_row(layer, row),
                                                         *input_scale, kActivationGrid));
  });
  if (shared) std::ranges::fill(scales, std::ranges::max(scales));
  return scales;
}

Tensor round_to_nearest(const Tensor& matrix, const std::vector<float>& scales, Grid grid,
                        ThreadPool& pool) {
  Tensor codes(DType::kInt8, matrix.shape());
  pool.for_each(std::ssize(scales), [&](int64_t row, int) {
    const QuantParams params{scales[row], 0};
    std::ranges::transform(
        row_of<float>(matrix, row), &codes.mutable_values<int8_t>()[row * matrix.shape()[1]],
        [=](float weight) { return static_cast<int8_t>(quantize_value(weight, params, grid)); });
  });
  return codes;
}

Tensor round_with_feedback(const Layer& layer, const Tensor& matrix,
                           const std::vector<float>& scales, Grid grid, const InputMoments& moments,
                           ThreadPool& pool) {
  Tensor codes(DType::kInt8, matrix.shape());
  const int64_t rows = layer.outputs / layer.groups;
  pool.for_each(std::ssize(moments.blocks), [&](int64_t index, int) {
    const MomentBlock& block = moments.blocks[index];
    ErrorFeedback feedback(block, moments.patches, layer.takes_bias());
    for (int64_t row = block.group * rows; row < (block.group + 1) * rows; ++row) {
      const QuantParams params{scales[row], 0};
      int8_t* stored = &codes.mutable_values<int8_t>()[row * layer.depth() + block.first_column];
      feedback.round_weights(row_of<float>(matrix, row).subspan(block.first_column, block.width),
                             [&](int64_t column, float value) {
                               const int32_t code = quantize_value(value, params, grid);
                               stored[column] = static_cast<int8_t>(code);
                               return dequantize_value(code, params);
                             });
    }
  });
  return codes;
}

/// Fills in the bias and the error. The errors of a row do not sum to zero, and inputs after a Relu
/// have a positive mean, so rounding shifts the mean of each output; the bias shifts it back.
void account_for_rounding(const Layer& layer, const Tensor& matrix, const InputMoments* moments,
                          QuantizedWeights& result, ThreadPool& pool) {
  const std::vector<double> means =
      moments != nullptr ? mean_patch(*moments) : std::vector<double>(layer.groups * layer.depth());
  std::vector<ErrorSums> errors(layer.outputs);
  result.bias.resize(layer.outputs);
  pool.for_each(layer.outputs, [&](int64_t row, int) {
    const std::span<const float> exact = row_of<float>(matrix, row);
    const std::span<const int8_t> codes = row_of<int8_t>(result.codes, row);
    const double* mean = &means[layer.first_input(row) * layer.taps];
    std::vector<float> rounded(exact.size());
    double bias = bias_of_row(layer, row);
    for (size_t i = 0; i < exact.size(); ++i) {
      rounded[i] = dequantize_value(codes[i], {result.scales[row], 0});
      bias += mean[i] * (exact[i] - rounded[i]);
    }
    result.bias[row] = bias;
    errors[row].add(exact, rounded);
  });
  for (const ErrorSums& error : errors) result.error.add(error);
}

}  // namespace

QuantizedWeights quantize_weights(const Layer& layer, const WeightRecipe& recipe,
                                  const LayerInput& input, ThreadPool& pool) {
  const Tensor matrix = layer.matrix();
  const Grid grid = weight_grid(recipe.bits);
  // Feedback may enlarge codes, which the scales leave no room for in a very long integer sum.
  const bool feeds_back = recipe.rounding == Rounding::kGptq && input.moments != nullptr &&
                          (!input.scale || any_codes_fit(layer.depth(), grid, kActivationGrid));
  QuantizedWeights result{.scales = choose_weight_scales(layer, matrix, recipe, input.scale, pool)};
  result.codes = feeds_back
                     ? round_with_feedback(layer, matrix, result.scales, grid, *input.moments, pool)
                     : round_to_nearest(matrix, result.scales, grid, pool);
  account_for_rounding(layer, matrix, input.moments, result, pool);
  return result;
}

}  // namespace bitfold
