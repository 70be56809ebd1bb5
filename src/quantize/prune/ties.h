// A layer's output channel can go only together with all that is computed from it alone, with the
// channels that it is added to or multiplied with, and with the weights that read any of those.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "quantize/layer.h"

namespace bitfold {

/// Neighbouring entries along a value's channel axis.
struct ChannelRun {
  /// The set whose channels these are; absent if they must stay.
  std::optional<size_t> set;
  int64_t channels = 0;
  /// The entries of each channel: more than one after a Flatten, and for a head.
  int64_t repeat = 1;
};

/// An axis that holds channels. It has several runs after a Concat.
struct ChannelLayout {
  int64_t axis = 0;
  std::vector<ChannelRun> runs;

  int64_t entries() const;
  /// What is left of them if each set has this many channels.
  int64_t entries(std::span<const int64_t> widths) const;
};

/// An axis of a node's constant input, which shrinks with the channels. A layer without a bias
/// has a cut for one too, since a repair may add it.
struct ConstantCut {
  size_t node = 0;
  size_t input = 0;
  ChannelLayout layout;
};

struct ChannelTies {
  /// The number of channels in each set. Any of them can go.
  std::vector<int64_t> widths;
  /// For each set, whether its channels are the heads of an attention.
  std::vector<bool> are_heads;
  /// By the index of a Reshape into heads or back, a target shape that suits any number of them.
  std::map<size_t, Shape> open_shapes;
  /// A value that is absent keeps its shape.
  NameMap<ChannelLayout> layouts;
  std::vector<ConstantCut> cuts;
  /// The layers that sum over the channels of a value in `layouts`. They point into the graph.
  std::vector<Layer> readers;
};

/// Whatever reaches an output of the graph, or a node that is not understood, is in no set.
ChannelTies find_channel_ties(const Graph& graph);

/// For each set, the channels that stay, in rising order.
using KeptChannels = std::vector<std::vector<int64_t>>;

/// `tensor` without the entries, along the layout's axis, of the channels that go.
Tensor cut_channels(const Tensor& tensor, const ChannelLayout& layout, const KeptChannels& kept);

/// The same nodes in the same order, with only the kept channels. Nothing makes up for the others.
Graph narrow_graph(Graph graph, const ChannelTies& ties, const KeptChannels& kept);

}  // namespace bitfold
