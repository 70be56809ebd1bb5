#pragma once

#include "base/progress.h"
#include "data/dataset.h"
#include "quantize/prune/ties.h"

namespace bitfold {

/// Fits the layers of `narrowed`, which is `graph` with only the kept channels, one after the
/// other. Each is to give the outputs that it has in `graph` from the inputs that it now gets, so
/// it also makes up for the errors of the layers before it.
Graph refit_layers(const Graph& graph, Graph narrowed, const ChannelTies& ties,
                   const KeptChannels& kept, const Dataset& data, ThreadPool& pool,
                   const Progress& progress);

}  // namespace bitfold
