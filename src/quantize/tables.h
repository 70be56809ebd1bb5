// Learned positions, stacks of matrices that a loop indexes, and the like are weights too, though
// no layer reads them directly.
#pragma once

#include "graph/graph.h"

namespace bitfold {

/// Puts each large constant that looks like such weights behind a kTableOp, which is then a layer
/// with a scale for each row. Masks, grids and anchors do not look so.
Graph expose_tables(const Graph& graph);

}  // namespace bitfold
