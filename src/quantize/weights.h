#pragma once

#include <optional>
#include <vector>

#include "base/thread_pool.h"
#include "measure/statistics.h"
#include "quantize/layer.h"
#include "quantize/recipe.h"

namespace bitfold {

/// A layer's matrix on a symmetric grid.
struct QuantizedWeights {
  /// int8, as [outputs, depth].
  Tensor codes;
  /// One for each row; all are equal if the tensor shares one.
  std::vector<float> scales;
  ErrorSums error;
};

/// Rounds to the nearest code. Given the scale of a quantized input, it widens each scale at which
/// the layer's int32 sum could overflow.
QuantizedWeights quantize_weights(const Layer& layer, WeightFormat format,
                                  std::optional<float> input_scale, ThreadPool& pool);

}  // namespace bitfold
