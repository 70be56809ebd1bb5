// All channels of an activation share one grid, so a channel with a small range gets few codes.
// Dividing each channel by its own number evens the ranges out, at no cost at run time. But the
// layers that read it must multiply their weights by the same numbers, which makes those uneven.
//
// Where no layer can do the division, as after a HardSwish or at an input, a Mul does it in float.
// That is not free, so it is done only for channels that rounding would otherwise ruin.
//
// The divisors are range^a / weight^b, where `weight` is how strongly the readers use the channel.
// For each group, a and b are those that least noise is predicted for, from both roundings
// together.
#pragma once

#include "base/thread_pool.h"
#include "quantize/channel_statistics.h"
#include "quantize/recipe.h"

namespace bitfold {

/// Scales the channels between static layers, and updates `statistics` to match. The result has the
/// same outputs, except that a Clip may cut a channel off above its observed range.
Graph equalize_channels(const Graph& graph, const Recipe& recipe,
                        NameMap<ChannelStatistics>& statistics, ThreadPool& pool);

}  // namespace bitfold
