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
    /// An activation that a layer's kernel computes, and that a Mul can follow in that kernel.
    kCurve,
  };

  std::string value;
  Kind kind;
  /// For each of the value's own channels, the traced channel that it becomes, or -1.
  std::vector<int64_t> targets;
};

/// Where the channels of `value`, which lie on axis 1, come from. Those that cannot be scaled for
/// free are in no origin.
std::vector<ChannelOrigin> trace_channels(const Graph& graph, const Links& links,
                                          const NameMap<ValueType>& types,
                                          const std::string& value);

}  // namespace bitfold
