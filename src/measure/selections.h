// A detector may end by choosing among its own results, with NonMaxSuppression, TopK or a
// threshold. The least noise then adds, drops or reorders rows, so two such models cannot be
// compared element by element. What they choose from can.
#pragma once

#include "graph/graph.h"

namespace bitfold {

/// The graph with the candidates of its final selection as outputs, in the place of those that
/// depend on it. Unchanged if it has no selection, or layers with weights follow it.
Graph before_selection(Graph graph);

}  // namespace bitfold
