#pragma once

#include <optional>
#include <vector>

#include "base/thread_pool.h"
#include "measure/statistics.h"
#include "numerics/encoded_weights.h"
#include "quantize/error_feedback.h"
#include "quantize/recipe.h"

namespace bitfold {

/// What is known of a layer's input.
struct LayerInput {
  /// The least scale at which it may be quantized. Each weight scale at which the int32 sum could
  /// then overflow is widened.
  std::optional<float> scale;
  /// Null without data: weights then round to nearest, and the bias is not corrected.
  const InputMoments* moments = nullptr;
  /// Other layers have the same weights, so this one's input may change only its bias.
  bool shares_weights = false;
};

struct QuantizedWeights {
  EncodedWeights encoded;
  /// The codes that a linear grid may use.
  Grid codes;
  /// For a layer that takes a bias: its own, plus what rounding took from each output's mean.
  std::vector<double> bias;
  /// For each output, the sum of the magnitudes of its stored weights.
  std::vector<double> magnitudes;
  /// Of the stored weights against the float ones.
  ErrorSums error;
  /// The mean square that rounding is expected to add to the layer's output, over that output's
  /// variance: e'He / w'Hw. Without data, H is the identity.
  double output_error = 0;
  /// What the weights take in the file, with their scales and codebook.
  int64_t bytes = 0;
};

/// All but `output_error`. `stored` is what `encoded` stands for; both matrices are [depth,
/// outputs].
QuantizedWeights describe_weights(EncodedWeights encoded, std::vector<double> bias,
                                  const Matrix& exact, const Matrix& stored);

/// Quantizes one layer in as many ways as are wanted, with one factoring of its Gram matrix.
class WeightQuantizer {
 public:
  /// The layer, the input's moments and the pool must outlive it.
  WeightQuantizer(const Layer& layer, const LayerInput& input, ThreadPool& pool);

  /// Weights that are too large for float16 stay float32.
  QuantizedWeights quantize(const LayerRecipe& recipe) const;

 private:
  std::vector<float> least_scales() const;
  /// `stored` is what `encoded` stands for, as [depth, outputs].
  QuantizedWeights account_for(EncodedWeights encoded, const Matrix& stored) const;
  std::vector<double> corrected_bias(const Matrix& stored) const;

  const Layer& layer_;
  LayerInput input_;
  ThreadPool& pool_;
  /// As [depth, outputs].
  Matrix exact_;
  ErrorFeedback feedback_;
  /// w'Hw, summed over the outputs.
  double signal_;
};

}  // namespace bitfold
