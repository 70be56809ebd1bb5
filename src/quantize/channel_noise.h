// Predicts the rounding noise in a layer's outputs, were its channels scaled. A prediction is the
// mean over the outputs of noise to signal, so it holds however those are scaled afterwards.
#pragma once

#include <span>
#include <vector>

#include "quantize/channel_statistics.h"
#include "quantize/recipe.h"

namespace bitfold {

/// One for each channel. Empty stands for all ones.
using Divisors = std::vector<float>;

/// Writes a row of the layer's matrix as it must be to take divided inputs and give divided
/// outputs.
void rescale_row(const Layer& layer, const Tensor& matrix, int64_t row, const Divisors& inputs,
                 const Divisors& outputs, float* result);

class LayerNoise {
 public:
  /// `input` describes the layer's input, and must outlive this.
  LayerNoise(const Layer& layer, const LayerRecipe& recipe, const ChannelStatistics& input);

  /// How much noise in the outputs a unit of noise in an input channel causes.
  double gain(int64_t channel) const {
    return gains_[channel] / static_cast<double>(layer_.outputs);
  }

  double of_weights(const Divisors& inputs, const Divisors& outputs) const;
  double of_input(const Divisors& inputs) const;
  /// From rounding to bytes a `value` that the input is made of.
  double of_earlier_value(const ChannelStatistics& value, const Divisors& divisors) const;

 private:
  double energy_of(int64_t channel, const Divisors& inputs) const;
  double of_rounding(const ChannelStatistics& value, const Divisors& divisors, int bits) const;
  double of_fine_grid(const Divisors& inputs, const Divisors& outputs) const;
  double of_trial(const Divisors& inputs, const Divisors& outputs) const;

  Layer layer_;
  LayerRecipe recipe_;
  const ChannelStatistics* input_;
  Tensor matrix_;
  /// The largest magnitude among the taps, for each output and each input of its group.
  std::vector<float> peaks_;
  std::vector<double> signals_;
  std::vector<double> gains_;
};

}  // namespace bitfold
