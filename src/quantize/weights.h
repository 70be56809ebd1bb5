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
  ErrorSums error;
};

QuantizedWeights quantize_weights(const Layer& layer, const WeightRecipe& recipe,
                                  const LayerInput& input, ThreadPool& pool);

}  // namespace bitfold
