#include "quantize/weights.h"

#include <cmath>
#include <numeric>

#include "numerics/accumulator.h"
#include "quantize/grid_fitting.h"

namespace bitfold {
namespace {

float bias_of_row(const Layer& layer, int64_t row) {
  return layer.bias != nullptr ? layer.bias->values<float>()[row] : 0;
}

double energy_of(const Matrix& matrix) {
  const std::span<const float> values = matrix.values();
  return std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(),
                               [](double value) { return value * value; });
}

/// ratio^0, then the other powers from `lowest` to `highest`, so that a tie changes nothing.
std::vector<float> powers_of(float ratio, int lowest, int highest) {
  std::vector<float> powers{1};
  for (int power = lowest; power <= highest; ++power) {
    if (power != 0) powers.push_back(static_cast<float>(std::pow(ratio, power)));
  }
  return powers;
}

/// The best grid for weights that each round to their nearest level. At 8 bits, clipping gains
/// nothing that shows.
void fit_to_weights(GridFitter& fitter) {
  const WeightRecipe recipe = fitter.grid().recipe();
  if (recipe.form == WeightForm::kLinear) {
    fitter.cover_range();
    if (recipe.bits == 8) return;
    fitter.search_factors(recipe.bits > 4 ? powers_of(1.05F, -8, 0)
                                          : powers_of(1.08F, -8 * (6 - recipe.bits), 0));
    return;
  }
  fitter.start_codebook();
  if (recipe.bits > 4 || recipe.granularity == Granularity::kTensor) return;
  fitter.search_factors(powers_of(1.1F, -5, 3));
  fitter.cluster_again();
}

/// Feedback spreads the values that are rounded, so the best grid for it is a wider one.
void fit_to_feedback(GridFitter& fitter) {
  const WeightRecipe recipe = fitter.grid().recipe();
  fitter.start_feedback();
  if (recipe.bits == 8) return;
  if (recipe.form == WeightForm::kCodebook && recipe.bits <= 4) fitter.cluster_again();
  fitter.search_factors(powers_of(1.08F, -1, recipe.bits > 4 ? 2 : 4));
}

Tensor to_float16(const Tensor& weights) {
  constexpr float kLargestFloat16 = 65504;
  constexpr float kSmallestNormalFloat16 = 0x1p-14F;
  const float peak = range_of(weights.values<float>()).magnitude();
  const bool fits = peak == 0 || (peak >= kSmallestNormalFloat16 && peak <= kLargestFloat16);
  return fits ? weights.cast(DType::kFloat16) : weights;
}

}  // namespace

QuantizedWeights describe_weights(EncodedWeights encoded, std::vector<double> bias,
                                  const Matrix& exact, const Matrix& stored) {
  QuantizedWeights result{.encoded = std::move(encoded),
                          .bias = std::move(bias),
                          .magnitudes = std::vector<double>(stored.columns())};
  result.bytes = result.encoded.bytes();
  result.error.add(exact.values(), stored.values());
  for (int64_t input = 0; input < stored.rows(); ++input) {
    const std::span<const float> row = stored.row(input);
    for (size_t i = 0; i < row.size(); ++i) result.magnitudes[i] += std::abs(row[i]);
  }
  return result;
}

WeightQuantizer::WeightQuantizer(const Layer& layer, const LayerInput& input, ThreadPool& pool)
    : layer_(layer),
      input_(input),
      pool_(pool),
      exact_(layer.columns()),
      feedback_(layer, input.shares_weights ? nullptr : input.moments, pool),
      signal_(energy_of(feedback_.whitened(exact_, pool))) {}

QuantizedWeights WeightQuantizer::quantize(const LayerRecipe& recipe) const {
  if (recipe.weights.form == WeightForm::kFloat16) {
    const Tensor stored = to_float16(*layer_.weights);
    return account_for(EncodedWeights::of_floats(stored, layer_.output_axis()),
                       layer_.as_columns(stored.cast(DType::kFloat32)));
  }
  // Weights that an embedding shares with an integer layer are stored once, in that layer's form.
  // A recurrence computes in integers if the layer before it does.
  const bool integer =
      recipe.activations.mode != ActivationMode::kFloat ||
      ((input_.shares_weights || layer_.is_recurrent()) && can_be_integers(layer_, recipe.weights));
  GridFitter fitter({layer_, recipe.weights, integer ? least_scales() : std::vector<float>{}},
                    feedback_, pool_);
  fit_to_weights(fitter);
  // Feedback may enlarge codes, which the scales leave no room for in a very long integer sum.
  const bool feeds_back =
      uses_gptq(recipe.weights.rounding) && input_.moments != nullptr &&
      (!integer ||
       any_codes_fit(layer_.depth(), weight_grid(recipe.weights.bits), kActivationGrid));
  if (feeds_back) fit_to_feedback(fitter);

  const Tensor indices = fitter.round().indices;
  if (feeds_back && recipe.weights.bits < 8) {
    // Each centroid costs a product with the Gram matrix, and many of them have little to gain.
    const bool few_centroids =
        recipe.weights.form == WeightForm::kCodebook && recipe.weights.bits <= 3;
    if (few_centroids) fitter.refit_centroids(indices);
    fitter.refit_factors(indices);
  }
  QuantizedWeights result =
      account_for(fitter.grid().encode(indices), fitter.grid().decode(indices));
  result.codes = fitter.grid().recipe().codes();
  return result;
}

std::vector<float> WeightQuantizer::least_scales() const {
  const Tensor matrix = layer_.matrix();
  std::vector<float> scales(layer_.outputs);
  pool_.for_each(layer_.outputs, [&](int64_t row, int) {
    const float bias = input_.scale ? bias_of_row(layer_, row) : 0;
    scales[row] = min_weight_scale(row_of<float>(matrix, row), bias, input_.scale.value_or(1),
                                   kActivationGrid);
  });
  return scales;
}

QuantizedWeights WeightQuantizer::account_for(EncodedWeights encoded, const Matrix& stored) const {
  QuantizedWeights result =
      describe_weights(std::move(encoded), corrected_bias(stored), exact_, stored);
  const Matrix errors(stored.rows(), stored.columns());
  for (int64_t input = 0; input < stored.rows(); ++input) {
    std::ranges::transform(feedback_.target().row(input), stored.row(input),
                           errors.row(input).begin(), std::minus());
  }
  const double noise = energy_of(feedback_.whitened(errors, pool_));
  result.output_error = signal_ > 0 && std::isfinite(noise) ? noise / signal_ : 0;
  return result;
}

// The errors of a row do not sum to zero, and inputs after a Relu have a positive mean, so rounding
// shifts the mean of each output. So does the drift of the inputs. The bias shifts it back.
std::vector<double> WeightQuantizer::corrected_bias(const Matrix& stored) const {
  std::vector<double> bias(layer_.outputs);
  for (int64_t row = 0; row < layer_.outputs; ++row) bias[row] = bias_of_row(layer_, row);
  if (input_.moments == nullptr || input_.moments->patches == 0) return bias;
  const auto patches = static_cast<double>(input_.moments->patches);
  const int64_t outputs = layer_.outputs / layer_.groups;
  for (const MomentBlock& block : input_.moments->blocks) {
    for (int64_t k = 0; k < block.width; ++k) {
      const double mean = block.sums[k] / patches;
      const double shortfall = block.shortfalls.empty() ? 0 : block.shortfalls[k] / patches;
      if (!std::isfinite(mean + shortfall)) continue;
      const std::span<const float> exact = exact_.row(block.first_column + k);
      const std::span<const float> rounded = stored.row(block.first_column + k);
      for (int64_t i = block.group * outputs; i < (block.group + 1) * outputs; ++i) {
        bias[i] += mean * (exact[i] - rounded[i]) + shortfall * exact[i];
      }
    }
  }
  return bias;
}

}  // namespace bitfold
