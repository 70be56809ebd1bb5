// Structured pruning removes whole channels, so the result is a smaller dense graph.
#pragma once

#include "base/progress.h"
#include "data/dataset.h"
#include "graph/graph.h"

namespace bitfold {

/// What pruning should lower.
enum class PruningCost { kWeights, kTime };

/// Removes the channels that matter least until at most `kept` of the cost is left, or no more can
/// go, and repairs the layers that read them by least squares on `data`. `graph` is simplified and
/// in float, and so is the result, which has the same inputs, outputs, metadata and layer names.
Graph prune_channels(const Graph& graph, PruningCost cost, double kept, const Dataset& data,
                     ThreadPool& pool, const Progress& progress = ignore_progress);

/// The number of weights, or the cost model's time in static int8 for inputs shaped as these.
double pruning_cost(const Graph& graph, PruningCost cost, std::span<const Tensor> inputs);

}  // namespace bitfold
