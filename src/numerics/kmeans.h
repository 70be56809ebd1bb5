// In one dimension each cluster is an interval, so dynamic programming finds the best clustering
// outright: there is no seed, and no local minimum. A fine histogram stands in for the values.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "numerics/linear.h"

namespace bitfold {

struct WeightedPoint {
  double value = 0;
  double mass = 0;
};

/// Merges values into the centres of mass of equal bins.
class MassHistogram {
 public:
  /// The ends of `range` are the middles of the first and the last bin. Needs 2 bins or more.
  MassHistogram(Range range, int bins);

  /// A value outside the range counts in the bin at that end.
  void add(float value, double mass) {
    const double position = std::min(std::max(0.0, (value - low_) * density_), last_);
    Bin& bin = bins_[static_cast<size_t>(position + 0.5)];  // NOLINT(bugprone-incorrect-roundings)
    bin.mass += mass;
    bin.moment += mass * value;
  }

  /// The bins that have mass, in rising order.
  std::vector<WeightedPoint> points() const;

 private:
  struct Bin {
    double mass = 0;
    double moment = 0;
  };

  double low_;
  double last_;
  double density_;
  std::vector<Bin> bins_;
};

/// The at most `count` centroids, in rising order, with the least weighted squared distance to
/// `points`. Those are in rising order and have positive masses. Takes O(count n log n).
std::vector<double> kmeans(std::span<const WeightedPoint> points, int count);

}  // namespace bitfold
