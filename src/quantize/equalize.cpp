#include "quantize/equalize.h"

#include <algorithm>
#include <cmath>

#include "graph/patch.h"
#include "quantize/channel_groups.h"

namespace bitfold {
namespace {

using Divisors = std::vector<float>;

/// The range of a value once its channels are divided.
Range divided_range(ChannelStatistics statistics, const Divisors& divisors) {
  statistics.divide(divisors);
  return statistics.range();
}

/// The share of the `whole` range that a channel can be expected to need on new data. The largest
/// value of a channel that seldom fires says little, and one that is scaled up by it would be
/// clipped. So the observed share counts only as far as many values came near the largest.
double expected_share(const ChannelStatistics& statistics, int64_t channel, double whole) {
  constexpr double kValuesForHalfTrust = 100;
  const double peak = statistics.range(channel).magnitude();
  if (peak == 0) return 1;
  const double large_values = statistics.sum_of_squares(channel) / (peak * peak);
  return std::pow(peak / whole, large_values / (large_values + kValuesForHalfTrust));
}

/// Predicts the rounding noise in a layer's outputs. Each output counts relative to its own signal,
/// so the prediction holds however the outputs are scaled afterwards.
class ReaderNoise {
 public:
  ReaderNoise(const Layer& layer, WeightRecipe recipe, const ChannelStatistics& input)
      : layer_(layer),
        recipe_(recipe),
        input_(&input),
        peaks_(layer.outputs * layer.group_inputs),
        signals_(layer.outputs),
        gains_(input.channels()) {
    const float* weight = layer.weights->values<float>().data();
    std::vector<double> powers(layer.group_inputs);
    for (int64_t row = 0; row < layer.outputs; ++row) {
      const int64_t first = layer.first_input(row);
      for (int64_t i = 0; i < layer.group_inputs; ++i) {
        float& peak = peaks_[row * layer.group_inputs + i];
        powers[i] = 0;
        for (int64_t tap = 0; tap < layer.taps; ++tap, ++weight) {
          peak = std::max(peak, std::abs(*weight));
          powers[i] += double{*weight} * *weight;
        }
        signals_[row] += powers[i] * input.mean_square(first + i);
      }
      if (signals_[row] == 0) continue;
      for (int64_t i = 0; i < layer.group_inputs; ++i)
        gains_[first + i] += powers[i] / signals_[row];
    }
  }

  /// How much noise in the outputs a unit of noise in an input channel causes.
  double gain(int64_t channel) const {
    return gains_[channel] / static_cast<double>(layer_.outputs);
  }

  /// The mean ratio of noise to signal, from the weights, the input, and rounded values `between`.
  double predict(const Divisors& divisors,
                 std::span<const ChannelStatistics* const> between) const {
    constexpr double kLeftByFeedback = 0.15;
    const double share = uses_gptq(recipe_.rounding) ? kLeftByFeedback : 1;
    double noise = share * weight_noise(divisors) + activation_noise(*input_, divisors);
    for (const ChannelStatistics* value : between) noise += activation_noise(*value, divisors);
    return noise;
  }

 private:
  /// What weakens a channel on its way from `value` to the input, as a gate does, weakens its
  /// noise.
  double activation_noise(const ChannelStatistics& value, const Divisors& divisors) const {
    const double step = choose_affine(divided_range(value, divisors), kActivationGrid).scale;
    double noise = 0;
    for (int64_t channel = 0; channel < value.channels(); ++channel) {
      const double energy = value.mean_square(channel);
      if (energy == 0) continue;
      const double rounding = std::min(std::pow(step * divisors[channel], 2) / 12, energy);
      noise += gain(channel) * rounding * std::min(input_->mean_square(channel) / energy, 1.0);
    }
    return noise;
  }

  double weight_noise(const Divisors& divisors) const {
    std::vector<float> peaks(layer_.outputs);
    for (int64_t row = 0; row < layer_.outputs; ++row) {
      const float* scales = &divisors[layer_.first_input(row)];
      for (int64_t i = 0; i < layer_.group_inputs; ++i) {
        peaks[row] = std::max(peaks[row], peaks_[row * layer_.group_inputs + i] * scales[i]);
      }
    }
    if (recipe_.granularity == Granularity::kTensor)
      std::ranges::fill(peaks, std::ranges::max(peaks));

    const int64_t group_outputs = layer_.outputs / layer_.groups;
    std::vector<double> energies(layer_.groups);
    for (int64_t channel = 0; channel < input_->channels(); ++channel) {
      energies[channel / layer_.group_inputs] += static_cast<double>(layer_.taps) *
                                                 input_->mean_square(channel) /
                                                 std::pow(divisors[channel], 2);
    }
    double noise = 0;
    for (int64_t row = 0; row < layer_.outputs; ++row) {
      if (signals_[row] == 0) continue;
      const double step = choose_symmetric({0, peaks[row]}, weight_grid(recipe_.bits)).scale;
      noise += std::min(step * step / 12 * energies[row / group_outputs] / signals_[row], 1.0);
    }
    return noise / static_cast<double>(layer_.outputs);
  }

  Layer layer_;
  WeightRecipe recipe_;
  const ChannelStatistics* input_;
  /// The largest magnitude among the taps, for each output and each input of its group.
  std::vector<float> peaks_;
  std::vector<double> signals_;
  std::vector<double> gains_;
};

/// Chooses the divisors of one group.
class DivisorSearch {
 public:
  DivisorSearch(const ChannelGroup& group, const Recipe& recipe,
                const NameMap<ChannelStatistics>& statistics)
      : group_(group), statistics_(statistics), ranges_(group.channels), weights_(group.channels) {
    for (const Layer& layer : group.readers) {
      const ChannelStatistics& input = statistics.at(layer.input());
      readers_.emplace_back(layer, recipe.layers.at(layer.output()).weights, input);
      const double whole = input.range().magnitude();
      for (int64_t channel = 0; channel < group.channels; ++channel) {
        weights_[channel] += readers_.back().gain(channel) * whole * whole;
      }
    }
    for (const std::string& value : group.values) {
      if (!statistics.contains(value)) continue;
      const ChannelStatistics& seen = statistics.at(value);
      if (std::ranges::count(group.readers, value, &Layer::input) == 0) between_.push_back(&seen);
      const double whole = seen.range().magnitude();
      for (int64_t channel = 0; channel < group.channels; ++channel) {
        ranges_[channel] = std::max(ranges_[channel], expected_share(seen, channel, whole));
      }
    }
  }

  /// Empty if the group is best left as it is.
  Divisors best() const {
    // A Mul takes time at every call, so it must remove much noise, and most of what there is.
    constexpr double kNoiseWorthAMul = 1e-3;
    Divisors best;
    double least = noise(Divisors(group_.channels, 1));
    if (!group_.entries.empty()) least = std::min(least / 2, least - kNoiseWorthAMul);
    // The range's power stays under 1, which leaves narrow channels room for new data.
    for (const double range_power : {0.25, 0.5, 0.75}) {
      for (const double weight_power : {0.0, 0.125, 0.25, 0.5}) {
        Divisors divisors = candidate(range_power, weight_power);
        const double predicted = noise(divisors);
        if (!(predicted < least)) continue;
        least = predicted;
        best = std::move(divisors);
      }
    }
    return best;
  }

 private:
  double noise(const Divisors& divisors) const {
    double sum = 0;
    for (const ReaderNoise& reader : readers_) sum += reader.predict(divisors, between_);
    return sum;
  }

  Divisors candidate(double range_power, double weight_power) const {
    constexpr double kMaxFactor = 1e4;
    std::vector<double> raw(group_.channels);
    double peak = 0;
    for (int64_t channel = 0; channel < group_.channels; ++channel) {
      if (weights_[channel] == 0) continue;
      raw[channel] =
          std::pow(ranges_[channel], range_power) / std::pow(weights_[channel], weight_power / 2);
      peak = std::max(peak, ranges_[channel] / raw[channel]);
    }
    // The range of the whole stays as it is, and so does a channel that nothing reads.
    Divisors divisors(group_.channels, 1);
    for (int64_t channel = 0; channel < group_.channels; ++channel) {
      if (raw[channel] == 0) continue;
      divisors[channel] =
          static_cast<float>(std::clamp(raw[channel] * peak, 1 / kMaxFactor, kMaxFactor));
    }
    for (const std::string& value : group_.capped) keep_under_cap(statistics_.at(value), divisors);
    return divisors;
  }

  /// A channel that reached the cap keeps its scale, so that it is cut off where it was.
  static void keep_under_cap(const ChannelStatistics& capped, Divisors& divisors) {
    const float reached = std::max(capped.range().high, kMinScale);
    for (int64_t channel = 0; channel < capped.channels(); ++channel) {
      divisors[channel] = std::clamp(divisors[channel], capped.range(channel).high / reached, 1.0F);
    }
  }

  const ChannelGroup& group_;
  const NameMap<ChannelStatistics>& statistics_;
  std::vector<ReaderNoise> readers_;
  /// The quantized values that no layer reads directly.
  std::vector<const ChannelStatistics*> between_;
  /// For each channel: its largest share of the range of a quantized value, and its summed gain.
  std::vector<double> ranges_;
  std::vector<double> weights_;
};

bool can_equalize(const ChannelGroup& group, const Recipe& recipe,
                  const NameMap<ChannelStatistics>& statistics) {
  const auto is_static = [&](const Layer& layer) {
    const auto found = recipe.layers.find(layer.output());
    return found != recipe.layers.end() && found->second.activations.on_bytes();
  };
  const auto is_observed = [&](const std::string& value) { return statistics.contains(value); };
  return std::ranges::all_of(group.readers, is_static) &&
         std::ranges::all_of(group.capped, is_observed);
}

/// The layer's node, taking divided inputs and giving divided outputs. Either may be null.
Node rescaled_layer(const Layer& layer, const Divisors* inputs, const Divisors* outputs,
                    Patch& patch) {
  Tensor weights = layer.weights->copy();
  float* weight = weights.mutable_values<float>().data();
  for (int64_t row = 0; row < layer.outputs; ++row) {
    const int64_t first = layer.first_input(row);
    for (int64_t i = 0; i < layer.group_inputs; ++i) {
      const float factor = (inputs != nullptr ? (*inputs)[first + i] : 1) /
                           (outputs != nullptr ? (*outputs)[row] : 1);
      for (int64_t tap = 0; tap < layer.taps; ++tap) *weight++ *= factor;
    }
  }
  Node node = *layer.node;
  node.inputs[1] = patch.add_constant(node.inputs[1], weights);
  if (layer.bias != nullptr && outputs != nullptr) {
    std::vector<float> bias = layer.bias->to_vector<float>();
    std::ranges::transform(bias, *outputs, bias.begin(), std::divides());
    node.inputs[2] = patch.add_constant(node.inputs[2], Tensor::vector(bias));
  }
  return node;
}

/// Makes all that read `value` read `scaled`: the value, with its channels divided.
void insert_division(Graph& graph, const std::string& value, int64_t rank, Divisors divisors,
                     const std::string& scaled, const std::string& factors) {
  for (Node& node : graph.nodes) std::ranges::replace(node.inputs, value, scaled);
  for (float& divisor : divisors) divisor = 1 / divisor;
  Shape shape(rank - 1, 1);
  shape[0] = std::ssize(divisors);
  graph.constants.emplace(factors, Tensor::of(shape, divisors));
  graph.nodes.push_back({"Mul", {value, factors}, {scaled}});
}

}  // namespace

Graph equalize_channels(const Graph& graph, const Recipe& recipe,
                        NameMap<ChannelStatistics>& statistics, ThreadPool& pool) {
  std::vector<ChannelGroup> groups = find_channel_groups(graph);
  std::erase_if(
      groups, [&](const ChannelGroup& group) { return !can_equalize(group, recipe, statistics); });
  std::vector<Divisors> divisors(groups.size());
  pool.for_each(std::ssize(groups), [&](int64_t index, int) {
    divisors[index] = DivisorSearch(groups[index], recipe, statistics).best();
  });

  NameMap<const Divisors*> divisors_of;
  for (size_t index = 0; index < groups.size(); ++index) {
    if (divisors[index].empty()) continue;
    for (const std::string& value : groups[index].values) {
      divisors_of[value] = &divisors[index];
      if (statistics.contains(value)) statistics.at(value).divide(divisors[index]);
    }
  }
  Patch patch(graph);
  for (const Layer& layer : find_layers(graph)) {
    const Divisors* inputs = divisors_of[layer.input()];
    const Divisors* outputs = divisors_of[layer.output()];
    if (inputs == nullptr && outputs == nullptr) continue;
    patch.replace(*layer.node, rescaled_layer(layer, inputs, outputs, patch));
  }
  Graph result = patch.apply();
  for (size_t index = 0; index < groups.size(); ++index) {
    if (divisors[index].empty()) continue;
    for (const auto& [value, rank] : groups[index].entries) {
      const std::string scaled = patch.fresh_name(value + "_equalized");
      insert_division(result, value, rank, divisors[index], scaled, patch.fresh_name("factors"));
      if (auto seen = statistics.extract(value)) statistics.emplace(scaled, seen.mapped());
    }
  }
  return sort_nodes(std::move(result));
}

}  // namespace bitfold
