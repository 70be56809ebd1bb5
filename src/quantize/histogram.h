#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "numerics/linear.h"

namespace bitfold {

/// Counts values in equal bins over a range that is known beforehand, so the counts do not depend
/// on the order of the values. Zeros are left out: every grid holds them exactly.
class Histogram {
 public:
  static constexpr int kBins = 2048;

  /// Values outside `range` count in the bins at its ends.
  explicit Histogram(Range range) : range_(range), counts_(kBins) {}

  void add(std::span<const float> values, ThreadPool& pool);
  /// Adds what the cluster's other processes have counted.
  void merge_across_cluster();

  std::span<const int64_t> counts() const { return counts_; }
  /// The value at a position from 0 to kBins. Bin i reaches from position i to i + 1.
  double at(double position) const {
    return range_.low + (double{range_.high} - range_.low) * position / kBins;
  }

 private:
  Range range_;
  std::vector<int64_t> counts_;
};

}  // namespace bitfold
