// What layers cost in time, from their shapes alone. A stopwatch would make the result of a search
// depend on the machine and its load.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "quantize/recipe.h"

namespace bitfold {

/// The time that each of find_layers() takes as static int8 on such inputs, in units of one
/// multiply-accumulate.
std::vector<double> layer_work(const Graph& graph, std::span<const Tensor> inputs);

/// How many times longer than as static int8 a layer takes. No recipe stands for float.
double relative_time(const std::optional<LayerRecipe>& recipe);

}  // namespace bitfold
