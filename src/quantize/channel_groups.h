// Dividing a layer's output channel by s > 0 changes nothing if every layer that reads the channel
// multiplies its weights by s, and all between them commutes with the division: Relu, pooling, and
// an Add whose operands are both divided. A residual chain is therefore scaled as a whole.
#pragma once

#include <string>
#include <vector>

#include "quantize/channel_origins.h"
#include "quantize/channel_statistics.h"
#include "quantize/layer.h"

namespace bitfold {

/// Values whose channels can be scaled together, with the layers that undo the scaling.
struct ChannelGroup {
  int64_t channels = 0;
  ChannelAxis axis = ChannelAxis::kSecond;
  /// Each with its rank.
  NameMap<int64_t> values;
  std::vector<Layer> readers;
  std::vector<Layer> writers;
  /// Each Mul, Add and Sub whose constant operand is divided, as the gain and the offset of a
  /// normalisation are.
  std::vector<const Node*> affine_nodes;
  /// The results of a Clip from zero to a limit. The limit stays, so a channel may grow only until
  /// its largest value reaches it.
  std::vector<std::string> capped;
  /// The values whose producer cannot scale them, such as a HardSwish. Each would need a Mul.
  std::vector<std::string> entries;
  /// Whether each such Mul would be part of a layer's kernel.
  bool has_free_entries = false;
  /// Where the channels of a joined or shuffled value are made. The others keep their scale.
  std::vector<ChannelOrigin> origins;
  /// The group is one entry, which something else needs as it is. Only the readers take the Mul.
  bool is_branch = false;
};

/// No value is in two of them.
std::vector<ChannelGroup> find_channel_groups(const Graph& graph);

}  // namespace bitfold
