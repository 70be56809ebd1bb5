#pragma once

#include <optional>

#include "graph/links.h"
#include "numerics/encoded_weights.h"
#include "numerics/linear.h"

namespace bitfold {

/// Whether the node is a bitfold.Conv or bitfold.Linear.
bool is_layer(const Node& node);

/// The weights of such a node, if they are of a form that read_weights() knows.
std::optional<EncodedWeights> weights_of_layer(const Graph& graph, const Links& links,
                                               const Node& layer);

/// A layer's bias as its integer kernel takes it: int32 for an `input` of fixed parameters, and
/// float32 for a dynamic one. Absent if the layer cannot run in integers, because its weights do
/// not fit the kernels or some input would overflow its int32 sums.
std::optional<Tensor> integer_layer_bias(const Graph& graph, const Links& links, const Node& layer,
                                         const EncodedWeights& weights,
                                         std::optional<QuantParams> input);

}  // namespace bitfold
