// All channels of an activation share one grid, so a channel with a small range gets few codes. And
// all weights of a row share one, although those with loud inputs matter most. Dividing each
// channel by its own number, and multiplying the weights that read it by the same, trades one
// against the other and leaves the float function as it is.
//
// The division folds into the layer or the normalisation before, at no cost at run time. Where it
// cannot, as after a HardSwish or at an input, a Mul does it in float. That is not free, so it is
// done only where it removes much noise.
#pragma once

#include "base/thread_pool.h"
#include "quantize/channel_statistics.h"
#include "quantize/placement.h"
#include "quantize/recipe.h"

namespace bitfold {

/// Empty statistics for the `quantized` values, and for all others that equalize_channels() needs.
NameMap<ChannelStatistics> channels_to_observe(const Graph& graph, const Recipe& recipe,
                                               const NameSet& quantized);

/// Scales the inputs of the layers that round them or use GPTQ or AWQ, and updates `statistics` to
/// match. The result has the same outputs, except that a Clip may cut a channel off above its
/// observed range.
Graph equalize_channels(const Graph& graph, const Recipe& recipe,
                        NameMap<ChannelStatistics>& statistics, ThreadPool& pool);

}  // namespace bitfold
