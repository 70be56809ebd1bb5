#include "quantize/channel_divisors.h"

#include <algorithm>
#include <cmath>

namespace bitfold {
namespace {

/// The share of the `whole` range that a channel can be expected to need on new data. The largest
/// value of a channel that seldom fires says little, and one that is scaled up by it would be
/// clipped. So the observed share counts only as far as many values came near the largest.
double expected_share(const ChannelStatistics& statistics, int64_t channel, double whole) {
  constexpr double kValuesForHalfTrust = 100;
  const double peak = statistics.range(channel).magnitude();
  if (peak == 0) return 1;
  const double large_values = statistics.sum_of_squares(channel) / (peak * peak);
  const double share = std::pow(peak / whole, large_values / (large_values + kValuesForHalfTrust));
  // One that is near its peak in many of few samples, as a column of a table is, is simply small.
  const bool is_steady = large_values >= 3 && statistics.mean_square(channel) >= peak * peak / 16;
  return is_steady ? std::min(share, 4 * peak / whole) : share;
}

/// Root mean squares. A channel that was silent may speak on new data, so none counts as much
/// quieter than the typical one.
std::vector<double> loudness_of(std::vector<double> energies) {
  constexpr double kFloor = 0.02;
  std::vector<double> heard = energies;
  std::erase(heard, 0.0);
  std::ranges::sort(heard);
  const double typical = heard.empty() ? 1 : heard[heard.size() / 2];
  for (double& energy : energies) energy = std::sqrt(energy + kFloor * typical);
  return energies;
}

/// A power of each share, as for the other candidates, but no more than twice the share: a channel
/// hundreds of times narrower than the widest would otherwise still waste most of its codes.
std::vector<double> with_bounded_room(std::vector<double> shares) {
  for (double& share : shares) share = std::min(std::pow(share, 0.75), 2 * share);
  return shares;
}

class DivisorSearch {
 public:
  DivisorSearch(const ChannelGroup& group, const Recipe& recipe, const Placement& placement,
                const NameMap<ChannelStatistics>& statistics)
      : group_(group),
        statistics_(statistics),
        ranges_(group.channels),
        energies_(group.channels),
        weights_(group.channels) {
    for (const Layer& layer : group.readers) add_reader(layer, recipe.layers.at(layer.output()));
    for (const Layer& layer : group.writers) {
      // With a scale of its own, an output channel is rounded alike however it is divided.
      const auto found = recipe.layers.find(layer.output());
      if (found == recipe.layers.end() || found->second.weights.granularity != Granularity::kTensor)
        continue;
      const auto input = statistics.find(layer.input());
      if (input == statistics.end() ||
          input->second.channels() != layer.groups * layer.group_inputs) {
        continue;
      }
      writers_.emplace_back(layer, found->second, input->second);
    }
    for (const auto& entry : group.values) {
      const std::string& value = entry.first;
      if (!statistics.contains(value)) continue;
      const ChannelStatistics& seen = statistics.at(value);
      const bool is_read = std::ranges::count(group.readers, value, &Layer::input) > 0;
      if (!is_read && placement.quantized.contains(value)) between_.push_back(&seen);
      const double whole = seen.range().magnitude();
      for (int64_t channel = 0; channel < group.channels; ++channel) {
        ranges_[channel] = std::max(ranges_[channel], expected_share(seen, channel, whole));
      }
    }
  }

  Divisors best() const {
    Divisors best;
    double least = noise_to_beat();
    const auto consider = [&](Divisors divisors) {
      const double predicted = noise(divisors);
      if (!(predicted < least)) return;
      least = predicted;
      best = std::move(divisors);
    };
    if (equalized_) {
      // The range's power stays under 1, which leaves narrow channels room for new data.
      for (const double a : {0.25, 0.5, 0.75}) {
        for (const double b : {0.0, 0.125, 0.25, 0.5}) consider(candidate(ranges_, a, b));
      }
      consider(candidate(with_bounded_room(ranges_), 1, 0));
    }
    if (uses_awq_) {
      const std::vector<double> loudness = loudness_of(energies_);
      for (const double a : {0.125, 0.25, 0.375, 0.5, 0.625, 0.75}) {
        for (const double b : {0.0, 0.25, 0.5}) consider(candidate(loudness, a, b));
      }
    }
    return best;
  }

 private:
  void add_reader(const Layer& layer, const LayerRecipe& recipe) {
    const ChannelStatistics& input = statistics_.at(layer.input());
    readers_.emplace_back(layer, recipe, input);
    equalized_ |= is_equalized(recipe);
    on_bytes_ |= recipe.activations.on_bytes();
    uses_awq_ |= uses_awq(recipe.weights.rounding);
    const double whole = input.range().magnitude();
    if (whole == 0) return;
    for (int64_t channel = 0; channel < group_.channels; ++channel) {
      weights_[channel] += readers_.back().gain(channel) * whole * whole;
      energies_[channel] += input.mean_square(channel) / (whole * whole);
    }
  }

  /// A Mul takes time at every call, so it must remove much noise. Between layers that would
  /// otherwise pass bytes it takes the most, and must remove most of what there is.
  double noise_to_beat() const {
    constexpr double kNoiseWorthAMul = 1e-3;
    const double unscaled = noise(Divisors(group_.channels, 1));
    if (group_.has_free_entries) return unscaled;
    return std::min(unscaled * (on_bytes_ ? 0.5 : 0.8), unscaled - kNoiseWorthAMul);
  }

  double noise(const Divisors& divisors) const {
    double sum = 0;
    for (const LayerNoise& writer : writers_) sum += writer.of_weights({}, divisors);
    for (const LayerNoise& reader : readers_) {
      sum += reader.of_weights(divisors, {}) + reader.of_input(divisors);
      for (const ChannelStatistics* value : between_) {
        sum += reader.of_earlier_value(*value, divisors);
      }
    }
    return sum;
  }

  Divisors candidate(const std::vector<double>& sizes, double size_power,
                     double weight_power) const {
    constexpr double kMaxFactor = 1e8;
    std::vector<double> raw(group_.channels);
    double peak = 0;
    for (int64_t channel = 0; channel < group_.channels; ++channel) {
      if (weights_[channel] == 0) continue;
      raw[channel] =
          std::pow(sizes[channel], size_power) / std::pow(weights_[channel], weight_power / 2);
      peak = std::max(peak, ranges_[channel] / raw[channel]);
    }
    // The range of the whole stays as it is, and so does a channel that nothing reads.
    Divisors divisors(group_.channels, 1);
    for (int64_t channel = 0; channel < group_.channels; ++channel) {
      if (raw[channel] == 0) continue;
      divisors[channel] =
          static_cast<float>(std::clamp(raw[channel] * peak, 1 / kMaxFactor, kMaxFactor));
    }
    if (!group_.origins.empty()) divisors = only_traced(divisors);
    for (const std::string& value : group_.capped) keep_under_cap(statistics_.at(value), divisors);
    return divisors;
  }

  Divisors only_traced(const Divisors& divisors) const {
    Divisors traced(group_.channels, 1);
    for (const ChannelOrigin& origin : group_.origins) {
      for (const int64_t target : origin.targets) {
        if (target >= 0) traced[target] = divisors[target];
      }
    }
    return traced;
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
  std::vector<LayerNoise> readers_;
  std::vector<LayerNoise> writers_;
  /// The quantized values that no layer reads directly.
  std::vector<const ChannelStatistics*> between_;
  /// For each channel: its largest share of the range of a value, its energy, and its summed gain.
  std::vector<double> ranges_;
  std::vector<double> energies_;
  std::vector<double> weights_;
  /// Whether any of the readers is so.
  bool equalized_ = false;
  bool on_bytes_ = false;
  bool uses_awq_ = false;
};

}  // namespace

bool is_equalized(const LayerRecipe& recipe) {
  return recipe.activations.mode != ActivationMode::kFloat ||
         (recipe.weights.form != WeightForm::kFloat16 && uses_gptq(recipe.weights.rounding));
}

Divisors choose_divisors(const ChannelGroup& group, const Recipe& recipe,
                         const Placement& placement, const NameMap<ChannelStatistics>& statistics) {
  return DivisorSearch(group, recipe, placement, statistics).best();
}

}  // namespace bitfold
