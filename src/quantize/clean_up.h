#pragma once

#include "graph/graph.h"

namespace bitfold {

/// The simplified model, with any weights that it stores as integers expanded to float. Rejects a
/// model that is quantized already, or that has nothing to quantize.
/// A model that `will_train` keeps its tables in float, since training takes them as they are.
Graph clean_up(Graph model, bool will_train = false);

}  // namespace bitfold
