#include "quantize/channel_noise.h"

#include <algorithm>
#include <cmath>

#include "quantize/weights.h"

namespace bitfold {
namespace {

float divisor_at(const Divisors& divisors, int64_t channel) {
  return divisors.empty() ? 1 : divisors[channel];
}

double squared(double value) {
  return value * value;
}

/// The layer's weights on the grid that suits uncorrelated input channels of these energies.
Tensor round_to_nearest(const Layer& layer, LayerRecipe recipe,
                        const std::vector<double>& energies) {
  InputMoments moments = empty_moments(layer);
  moments.patches = 1 << 16;
  for (const MomentBlock& block : moments.blocks) {
    for (int64_t i = 0; i < block.width; ++i) {
      const double energy = energies[(block.first_column + i) / layer.taps];
      block.products(i, i) = static_cast<float>(energy * static_cast<double>(moments.patches));
    }
  }
  recipe.weights.rounding = Rounding::kNearest;
  ThreadPool alone(1);
  return decode_weights(
      WeightQuantizer(layer, {.moments = &moments}, alone).quantize(recipe).encoded);
}

}  // namespace

void rescale_row(const Layer& layer, const Tensor& matrix, int64_t row, const Divisors& inputs,
                 const Divisors& outputs, float* result) {
  const float* weight = row_of<float>(matrix, row).data();
  const int64_t first = layer.first_input(row);
  for (int64_t i = 0; i < layer.group_inputs; ++i) {
    const float factor = divisor_at(inputs, first + i) / divisor_at(outputs, row);
    for (int64_t tap = 0; tap < layer.taps; ++tap) *result++ = *weight++ * factor;
  }
}

LayerNoise::LayerNoise(const Layer& layer, const LayerRecipe& recipe,
                       const ChannelStatistics& input)
    : layer_(layer),
      recipe_(recipe),
      input_(&input),
      matrix_(layer.matrix()),
      peaks_(layer.outputs * layer.group_inputs),
      signals_(layer.outputs),
      gains_(input.channels()) {
  const float* weight = matrix_.values<float>().data();
  std::vector<double> powers(layer.group_inputs);
  for (int64_t row = 0; row < layer.outputs; ++row) {
    const int64_t first = layer.first_input(row);
    for (int64_t i = 0; i < layer.group_inputs; ++i) {
      float& peak = peaks_[row * layer.group_inputs + i];
      powers[i] = 0;
      for (int64_t tap = 0; tap < layer.taps; ++tap, ++weight) {
        peak = std::max(peak, std::abs(*weight));
        powers[i] += squared(*weight);
      }
      signals_[row] += powers[i] * input.mean_square(first + i);
    }
    if (signals_[row] == 0) continue;
    for (int64_t i = 0; i < layer.group_inputs; ++i) gains_[first + i] += powers[i] / signals_[row];
  }
}

double LayerNoise::of_weights(const Divisors& inputs, const Divisors& outputs) const {
  constexpr double kLeftByFeedback = 0.15;
  constexpr int kFineBits = 7;
  const WeightRecipe& weights = recipe_.weights;
  if (weights.form == WeightForm::kFloat16) return 0;
  return (uses_gptq(weights.rounding) ? kLeftByFeedback : 1) *
         (weights.bits >= kFineBits ? of_fine_grid(inputs, outputs) : of_trial(inputs, outputs));
}

double LayerNoise::of_input(const Divisors& inputs) const {
  const ActivationRecipe& activations = recipe_.activations;
  if (activations.mode == ActivationMode::kFloat) return 0;
  // One sample or token spans about half of the range of them all, which is worth a bit.
  const int bonus = activations.mode == ActivationMode::kDynamic ? 1 : 0;
  return of_rounding(*input_, inputs, activations.bits + bonus);
}

double LayerNoise::of_earlier_value(const ChannelStatistics& value,
                                    const Divisors& divisors) const {
  return of_rounding(value, divisors, kActivationBits);
}

double LayerNoise::energy_of(int64_t channel, const Divisors& inputs) const {
  return input_->mean_square(channel) / squared(divisor_at(inputs, channel));
}

// What weakens a channel on its way from `value` to the input, as a gate does, weakens its noise.
double LayerNoise::of_rounding(const ChannelStatistics& value, const Divisors& divisors,
                               int bits) const {
  ChannelStatistics divided = value;
  divided.divide(divisors);
  const double step = choose_affine(divided.range(), unsigned_grid(bits)).scale;
  double noise = 0;
  for (int64_t channel = 0; channel < value.channels(); ++channel) {
    const double energy = value.mean_square(channel);
    if (energy == 0) continue;
    const double rounding = std::min(squared(step * divisors[channel]) / 12, energy);
    noise += gain(channel) * rounding * std::min(input_->mean_square(channel) / energy, 1.0);
  }
  return noise;
}

// With many codes, the error of each weight is uniform over a step, which the largest one sets.
double LayerNoise::of_fine_grid(const Divisors& inputs, const Divisors& outputs) const {
  std::vector<float> peaks(layer_.outputs);
  for (int64_t row = 0; row < layer_.outputs; ++row) {
    const int64_t first = layer_.first_input(row);
    for (int64_t i = 0; i < layer_.group_inputs; ++i) {
      const float peak = peaks_[row * layer_.group_inputs + i] * divisor_at(inputs, first + i);
      peaks[row] = std::max(peaks[row], peak);
    }
    peaks[row] /= divisor_at(outputs, row);
  }
  if (recipe_.weights.granularity == Granularity::kTensor) {
    std::ranges::fill(peaks, std::ranges::max(peaks));
  }

  std::vector<double> energies(layer_.groups);
  for (int64_t channel = 0; channel < input_->channels(); ++channel) {
    energies[channel / layer_.group_inputs] +=
        static_cast<double>(layer_.taps) * energy_of(channel, inputs);
  }
  double noise = 0;
  for (int64_t row = 0; row < layer_.outputs; ++row) {
    if (signals_[row] == 0) continue;
    const double step = choose_symmetric({0, peaks[row]}, recipe_.weights.codes()).scale;
    const double energy = energies[layer_.first_input(row) / layer_.group_inputs];
    noise += std::min(squared(step * divisor_at(outputs, row)) / 12 * energy / signals_[row], 1.0);
  }
  return noise / static_cast<double>(layer_.outputs);
}

// With few codes, clipping, groups and centroids all matter. So some rows are really quantized.
double LayerNoise::of_trial(const Divisors& inputs, const Divisors& outputs) const {
  constexpr int64_t kWeights = 1 << 15;
  constexpr int64_t kLeastRows = 16;
  const int64_t depth = layer_.depth();
  const int64_t rows = std::min(std::max(kWeights / depth, kLeastRows), layer_.outputs);
  const auto row_at = [&](int64_t index) { return index * layer_.outputs / rows; };
  Tensor scaled(DType::kFloat32, {rows, layer_.group_inputs, layer_.taps});
  float* exact = scaled.mutable_values<float>().data();
  for (int64_t index = 0; index < rows; ++index) {
    rescale_row(layer_, matrix_, row_at(index), inputs, outputs, exact + index * depth);
  }
  const Node node{"Conv", {"x", "w"}, {"y"}};
  const Layer sample{.node = &node,
                     .weights = &scaled,
                     .outputs = rows,
                     .group_inputs = layer_.group_inputs,
                     .taps = layer_.taps};
  std::vector<double> energies(layer_.group_inputs);
  for (int64_t channel = 0; channel < input_->channels(); ++channel) {
    energies[channel % layer_.group_inputs] += energy_of(channel, inputs);
  }
  const Tensor rounded = round_to_nearest(sample, recipe_, energies);

  double noise = 0;
  for (int64_t index = 0; index < rows; ++index) {
    const int64_t row = row_at(index);
    if (signals_[row] == 0) continue;
    double sum = 0;
    for (int64_t i = 0; i < layer_.group_inputs; ++i) {
      const int64_t channel = layer_.first_input(row) + i;
      const int64_t first = index * depth + i * layer_.taps;
      double error = 0;
      for (int64_t at = first; at < first + layer_.taps; ++at) {
        error += squared(exact[at] - rounded.values<float>()[at]);
      }
      sum += error * energy_of(channel, inputs);
    }
    noise += std::min(sum * squared(divisor_at(outputs, row)) / signals_[row], 1.0);
  }
  return noise / static_cast<double>(rows);
}

}  // namespace bitfold
