// Backward elimination, as in Optimal Brain Surgeon (Hassibi and Stork, 1993). With P the inverse
// of the channels' covariance and w_j a reader's weights for channel j, the reader's outputs lose
// |w_j|^2 / P_jj when j goes and the others make up for it. The cheapest channel goes, the weights
// and P are updated, and so on until none is left.
#pragma once

#include <vector>

#include "quantize/prune/readings.h"

namespace bitfold {

/// The channels of a set, from the most needed to the least.
struct ChannelRanking {
  std::vector<int64_t> order;
  /// The error with only the first k channels, for k from 0 to all: the sum, over the readers, of
  /// the share of their outputs' variance that is lost.
  std::vector<double> errors;

  /// The first `width` channels, in rising order.
  std::vector<int64_t> best(int64_t width) const;
};

/// One for each set.
std::vector<ChannelRanking> rank_channels(const ChannelTies& ties,
                                          std::span<const ChannelReading> readings,
                                          ThreadPool& pool);

}  // namespace bitfold
