#pragma once

#include "graph/graph.h"

namespace bitfold {

/// The tensor that a Constant node stands for.
Tensor value_of_constant(const Node& node);

}  // namespace bitfold
