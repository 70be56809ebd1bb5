// How encoded weights are spelled in a model, in both directions.
//
//     float16            Cast
//     the table's entry  an int8 constant; Cast of an int4 constant; or a Decode function
//     an integer table   DequantizeLinear of the entry. Scales per group are a Cast of float16, or
//                        of multipliers, and then a Mul by the scales per channel follows
//     a float table      the entry itself, or Mul by the scales
#pragma once

#include <functional>
#include <optional>

#include "graph/links.h"
#include "numerics/encoded_weights.h"

namespace bitfold {

/// Adds to a graph. Each returns the name of the new value; `node` names the one output itself.
struct GraphSink {
  std::function<std::string(const Tensor&)> constant;
  std::function<std::string(Node)> node;
};

/// Adds the nodes that make these weights, and returns the name of their float32 value.
std::string write_weights(const EncodedWeights& weights, const GraphSink& sink);

/// The weights that `value` is, with output channels along `axis`. Absent if it is not a constant
/// of these forms, or its scales run another way. The graph must have passed infer_types().
std::optional<EncodedWeights> read_weights(const Graph& graph, const Links& links,
                                           std::string_view value, int64_t axis);

}  // namespace bitfold
