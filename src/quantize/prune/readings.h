// A layer loses less with a channel than the channel gave it, because the channels that stay
// predict part of it. Their covariance says how much, and the layer's weights say what the rest is
// worth.
#pragma once

#include <vector>

#include "data/dataset.h"
#include "quantize/prune/ties.h"

namespace bitfold {

/// What one layer sees of some neighbouring channels of a set. A wide set takes several readings,
/// so that time and memory grow only linearly with its width.
struct ChannelReading {
  Layer reader;
  size_t set = 0;
  int64_t first_channel = 0;
  int64_t channels = 0;
  /// Where they start in a row of the reader's weights.
  int64_t first_weight = 0;
  /// A row's weights for each channel: a window's taps, or the pixels of a flattened image. All
  /// places count as samples of one distribution.
  int64_t places = 1;

  /// Zeros for a reader that takes no bias.
  std::vector<double> means;
  /// Damped. About the means, as [channels, channels].
  Matrix covariance;

  /// Of the reader's Layer::columns(), those for these channels, as [channels, places * outputs].
  Matrix weights(const Matrix& columns) const;
};

/// Runs the graph on all of `data`. The readings of a reader are neighbours.
std::vector<ChannelReading> take_readings(const Graph& graph, const ChannelTies& ties,
                                          const Dataset& data, ThreadPool& pool);

/// The graph with the same shapes, in which each reader takes what the kept channels predict of the
/// others, and has zero weights for those.
Graph bypass_channels(const Graph& graph, std::span<const ChannelReading> readings,
                      const KeptChannels& kept, ThreadPool& pool);

}  // namespace bitfold
