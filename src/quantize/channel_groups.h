// Dividing a layer's output channel by s > 0 changes nothing if every layer that reads the channel
// multiplies its weights by s, and all between them commutes with the division: Relu, pooling, and
// an Add whose operands are both divided. A residual chain is therefore scaled as a whole.
#pragma once

#include <string>
#include <vector>

#include "quantize/layer.h"

namespace bitfold {

/// Values whose channels can be scaled together, with the layers that undo the scaling.
struct ChannelGroup {
  int64_t channels = 0;
  std::vector<std::string> values;
  std::vector<Layer> readers;
  /// The results of a Clip from zero to a limit. The limit stays, so a channel may grow only until
  /// its largest value reaches it.
  std::vector<std::string> capped;
  /// The values whose producer cannot scale them, such as a HardSwish, and their ranks. Each would
  /// need a Mul.
  NameMap<int64_t> entries;
};

std::vector<ChannelGroup> find_channel_groups(const Graph& graph);

}  // namespace bitfold
