// A branch that the samples do not take can be neither calibrated nor verified. Its layers get the
// treatment that needs no data: weights alone, at 8 bits unless the options pin fewer.
#pragma once

#include "data/dataset.h"
#include "quantize/placement.h"

namespace bitfold {

/// By Layer::output(): those that run for under a tenth of the samples.
NameSet find_unreached_layers(const Graph& graph, const Dataset& data, ThreadPool& pool);

/// With float activations for these layers.
Recipe sparing(const NameSet& unreached, Recipe recipe);

/// Without these layers.
Recipe leaving_out(const NameSet& unreached, Recipe recipe);

}  // namespace bitfold
