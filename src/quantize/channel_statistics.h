#pragma once

#include <cstdint>
#include <vector>

#include "base/thread_pool.h"
#include "numerics/linear.h"
#include "runtime/session.h"

namespace bitfold {

/// Where a value has its channels: on axis 1 for a Conv or Gemm, and last for a MatMul.
enum class ChannelAxis { kSecond, kLast };

constexpr int64_t index_of(ChannelAxis axis, int64_t rank) {
  return axis == ChannelAxis::kLast ? rank - 1 : 1;
}

/// The range and the energy of each channel of a stream of activations.
class ChannelStatistics {
 public:
  /// With one channel, it takes values of any shape as a whole.
  explicit ChannelStatistics(int64_t channels, ChannelAxis axis = ChannelAxis::kSecond)
      : channels_(channels), axis_(axis) {}

  /// The result does not depend on the number of threads. Rejects NaN and infinities.
  void add(const Observation& seen, ThreadPool& pool);
  /// Adds what the cluster's other processes have seen.
  void merge_across_cluster();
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
  ChannelAxis axis_;
  int64_t count_ = 0;
};

}  // namespace bitfold
