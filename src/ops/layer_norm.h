#pragma once

#include "graph/graph.h"
#include "kernels/rows.h"

namespace bitfold {

bool is_row_norm(const Node& node);

/// Of a LayerNormalization or RMSNormalization, without its gain and offset.
RowNorm row_norm_of(const Node& node);

}  // namespace bitfold
