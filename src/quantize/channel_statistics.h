#pragma once

#include <cstdint>
#include <vector>

#include "base/thread_pool.h"
#include "numerics/linear.h"
#include "runtime/session.h"

namespace bitfold {

/// The range and the first two moments of each channel (axis 1) of a stream of activations.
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
  double mean(int64_t channel) const { return channels_[channel].sum / count(); }
  double mean_square(int64_t channel) const { return channels_[channel].squares / count(); }
  /// The sizes of the axes after the channels, in the last value.
  const Shape& spatial_shape() const { return spatial_shape_; }

 private:
  struct Channel {
    Range range;
    double sum = 0;
    double squares = 0;
  };

  double count() const { return static_cast<double>(std::max<int64_t>(count_, 1)); }

  std::vector<Channel> channels_;
  int64_t count_ = 0;
  Shape spatial_shape_;
};

}  // namespace bitfold
