#include "numerics/kmeans.h"

#include <cmath>
#include <limits>

namespace bitfold {
namespace {

class Clustering {
 public:
  explicit Clustering(std::span<const WeightedPoint> points)
      : masses_(points.size() + 1), moments_(points.size() + 1), gains_(points.size() + 1) {
    for (size_t i = 0; i < points.size(); ++i) {
      masses_[i + 1] = masses_[i] + points[i].mass;
      moments_[i + 1] = moments_[i] + points[i].mass * points[i].value;
      gains_[i + 1] = gain(0, static_cast<int>(i) + 1);
    }
  }

  /// For each prefix of the points, where its last cluster starts if it has `clusters`. Call it for
  /// 2, 3 and so on.
  std::vector<int> add_cluster(int clusters) {
    const int size = static_cast<int>(gains_.size()) - 1;
    previous_ = gains_;
    std::vector<int> starts(size + 1);
    solve(clusters, size, clusters - 1, size - 1, starts);
    return starts;
  }

 private:
  /// What a centroid at their mean takes off the sum of squares of points [begin, end).
  double gain(int begin, int end) const {
    const double mass = masses_[end] - masses_[begin];
    const double moment = moments_[end] - moments_[begin];
    return mass > 0 ? moment * moment / mass : 0;
  }

  // The best start never moves left as the prefix grows, so the middle one bounds both halves.
  void solve(int first_end, int last_end, int first_start, int last_start,
             std::vector<int>& starts) {
    if (first_end > last_end) return;
    const int end = (first_end + last_end) / 2;
    gains_[end] = std::numeric_limits<double>::lowest();
    starts[end] = first_start;
    for (int start = first_start; start <= std::min(last_start, end - 1); ++start) {
      const double total = previous_[start] + gain(start, end);
      if (total <= gains_[end]) continue;
      gains_[end] = total;
      starts[end] = start;
    }
    solve(first_end, end - 1, first_start, starts[end], starts);
    solve(end + 1, last_end, starts[end], last_start, starts);
  }

  /// Sums over each prefix.
  std::vector<double> masses_;
  std::vector<double> moments_;
  /// The best for each prefix, with the present number of clusters and with one fewer.
  std::vector<double> gains_;
  std::vector<double> previous_;
};

double centre_of_mass(std::span<const WeightedPoint> points) {
  double mass = 0;
  double moment = 0;
  for (const WeightedPoint& point : points) {
    mass += point.mass;
    moment += point.mass * point.value;
  }
  return moment / mass;
}

}  // namespace

MassHistogram::MassHistogram(Range range, int bins)
    : low_(range.low),
      last_(bins - 1),
      density_(range.high > range.low ? last_ / (range.high - low_) : 0),
      bins_(bins) {}

std::vector<WeightedPoint> MassHistogram::points() const {
  std::vector<WeightedPoint> points;
  for (const Bin& bin : bins_) {
    const double value = bin.moment / bin.mass;
    if (bin.mass > 0 && std::isfinite(value)) points.push_back({value, bin.mass});
  }
  return points;
}

std::vector<double> kmeans(std::span<const WeightedPoint> points, int count) {
  int end = static_cast<int>(points.size());
  std::vector<double> centroids(std::min(count, end));
  Clustering clustering(points);
  std::vector<std::vector<int>> starts{std::vector<int>(end + 1)};
  for (int clusters = 2; clusters <= std::ssize(centroids); ++clusters) {
    starts.push_back(clustering.add_cluster(clusters));
  }
  for (size_t cluster = centroids.size(); cluster-- > 0;) {
    const int begin = starts[cluster][end];
    centroids[cluster] = centre_of_mass(points.subspan(begin, end - begin));
    end = begin;
  }
  return centroids;
}

}  // namespace bitfold
