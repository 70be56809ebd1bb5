#pragma once

#include <cstdint>
#include <vector>

#include "base/thread_pool.h"
#include "numerics/linear.h"
#include "runtime/session.h"

namespace bitfold {

/// The range and the energy of each channel (axis 1) of a stream of activations.
class ChannelStatistics {
 public:
  /// With one channel, it takes values of any shape as a whole.
  explicit ChannelStatistics(int64_t channels) : channels_(channels) {}

  /// The result does not depend on the number of threads. Rejects NaN and infinities.
  void add(const Observation& seen, ThreadPool& pool);
  /// Makes these the statistics of the same values, with each channel divided by its own number.
  void divide(std::span<const float> divisors);

  int64_t channels() const { return std::ssize(channels_); }
  Range range() const;
  Range range(int64_t channel) const { return channels_[channel].range; }
  double sum_of_squares(int64_t channel) const { return channels_[channel].squares; }
  double mean_square(int64_t channel) const { return channels_[channel].squares / count(); }

 private:
  struct Channel {
    Range range;
    double squares = 0;
  };

  double count() const { return static_cast<double>(std::max<int64_t>(count_, 1)); }

  std::vector<Channel> channels_;
  int64_t count_ = 0;
};

}  // namespace bitfold
