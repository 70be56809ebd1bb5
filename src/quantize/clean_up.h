#pragma once

#include "graph/graph.h"

namespace bitfold {

/// The simplified model, with any weights that it stores as integers expanded to float. Rejects a
/// model that is quantized already, or that has nothing to quantize.
Graph clean_up(Graph model);

}  // namespace bitfold
