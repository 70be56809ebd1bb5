#pragma once

#include <span>
#include <string>
#include <string_view>

#include "graph/graph.h"

namespace bitfold {

/// A node with one input and no output, whose value the executor shows to its observer. It has the
/// attributes "index" and kFollowsChannels.
inline constexpr std::string_view kObserveOp = "bitfold.Observe";

/// An attribute of a node that takes its first input with the channels second or last. It becomes 1
/// when they are moved last.
inline constexpr std::string_view kFollowsChannels = "channels_last";

/// Rewrites a simplified graph into what the runtime executes: channels-last images, layers fused
/// with what follows them, and integer operators wherever values are quantized.
Graph lower(Graph graph, std::span<const std::string> observed = {});

}  // namespace bitfold
