#pragma once

#include <optional>

#include "graph/graph.h"
#include "kernels/elementwise.h"

namespace bitfold {

/// What the kernels call a node's function on floats, given those of its other inputs that are
/// constants. Absent if it is no such function, as for a Clip whose bounds come at run time.
/// Relu is a clip to [0, infinity].
std::optional<Unary> unary_of(const Node& node, const Tensor* second_input,
                              const Tensor* third_input);

}  // namespace bitfold
