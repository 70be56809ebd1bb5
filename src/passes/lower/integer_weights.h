#pragma once

#include <optional>

#include "graph/links.h"
#include "numerics/linear.h"

namespace bitfold {

/// A layer's constants as the integer kernels take them.
struct IntegerWeights {
  /// int8, in the model's order.
  Tensor codes;
  /// Each has an entry for each output.
  Tensor scales;
  Tensor bias;
};

/// Gives nothing if the layer cannot run in integers: its weights are not symmetric codes of at
/// most 8 bits with a scale per tensor or output, or some input would overflow its int32 sums.
std::optional<IntegerWeights> integer_weights(const Graph& graph, const Links& links,
                                              const Node& layer, QuantParams input);

}  // namespace bitfold
