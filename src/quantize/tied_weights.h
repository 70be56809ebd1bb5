// Layers that share weights must round them alike, or the file holds them twice. Exporters hide
// such ties, by storing copies and transposed copies, so they are found by content.
#pragma once

#include "quantize/recipe.h"

namespace bitfold {

/// Makes layers whose weights are equal, or each other's transpose, read one constant.
Graph tie_weights(const Graph& graph);

/// Whether another layer reads the same matrix with inputs and outputs exchanged. Only one scale
/// for the whole matrix then suits both; tie_weights() has made its rows alike in size for that.
bool is_read_crosswise(const Graph& graph, const Layer& layer);

/// Gives layers that share weights the widest form, up to 8 bits, that one of them has.
Recipe keeping_ties(std::span<const Layer> layers, Recipe recipe);

}  // namespace bitfold
