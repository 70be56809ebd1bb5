#pragma once

#include <optional>
#include <vector>

#include "base/thread_pool.h"
#include "measure/statistics.h"
#include "quantize/input_moments.h"
#include "quantize/layer.h"
#include "quantize/recipe.h"

namespace bitfold {

/// What is known of a layer's input.
struct LayerInput {
  /// If it is quantized. Each weight scale at which the int32 sum could overflow is then widened.
  std::optional<float> scale;
  /// Null without data: weights then round to nearest, and the bias is not corrected.
  const InputMoments* moments = nullptr;
};

/// A layer's matrix on a symmetric grid.
struct QuantizedWeights {
  /// int8, as [outputs, depth].
  Tensor codes;
  /// One for each row; all are equal if the tensor shares one.
  std::vector<float> scales;
  /// For a layer that takes a bias: its own, plus what rounding took from each output's mean.
  std::vector<double> bias;
  /// Of the stored weights against the float ones.
  ErrorSums error;
  /// The mean square that rounding is expected to add to the layer's output, over that output's
  /// variance: e'He / w'Hw. Without data, H is the identity.
  double output_error = 0;
  /// What the weights take in the file, with their scales and codebook.
  int64_t bytes = 0;
};

QuantizedWeights quantize_weights(const Layer& layer, const WeightRecipe& recipe,
                                  const LayerInput& input, ThreadPool& pool);

}  // namespace bitfold
