// A value that is joined or shuffled from others has no one layer that could scale its channels.
// But each channel that goes nowhere else can be scaled, at no cost, where it is made.
#pragma once

#include <string>
#include <vector>

#include "graph/links.h"

namespace bitfold {

/// A value that holds some of the traced channels.
struct ChannelOrigin {
  enum class Kind {
    /// It is scaled when its inputs are.
    kPassed,
    kLayer,
    /// As is_layer_curve() says.
    kCurve,
  };

  std::string value;
  Kind kind;
  /// For each of the value's own channels, the traced channel that it becomes, or -1.
  std::vector<int64_t> targets;
};

/// Whether `value` is an activation that the kernel of a Conv computes, and scales for free.
bool is_layer_curve(const Graph& graph, const Links& links, const std::string& value);

/// Where the channels of `value`, which lie on axis 1, come from. Those that cannot be scaled for
/// free are in no origin.
std::vector<ChannelOrigin> trace_channels(const Graph& graph, const Links& links,
                                          const NameMap<ValueType>& types,
                                          const std::string& value);

}  // namespace bitfold
