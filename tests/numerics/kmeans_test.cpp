#include "numerics/kmeans.h"

#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>

namespace bitfold {
namespace {

double clustering_cost(std::span<const WeightedPoint> points, std::span<const double> centroids) {
  double cost = 0;
  for (const WeightedPoint& point : points) {
    double nearest = std::numeric_limits<double>::infinity();
    for (const double centroid : centroids) {
      nearest = std::min(nearest, std::abs(point.value - centroid));
    }
    cost += point.mass * nearest * nearest;
  }
  return cost;
}

/// Tries every way to cut the points into `count` runs.
double least_cost_by_brute_force(std::span<const WeightedPoint> points, int count) {
  double least = std::numeric_limits<double>::infinity();
  for (unsigned cuts = 0; cuts < 1U << (points.size() - 1); ++cuts) {
    if (std::popcount(cuts) != count - 1) continue;
    std::vector<double> centroids;
    WeightedPoint sum;
    for (size_t i = 0; i < points.size(); ++i) {
      sum = {sum.value + points[i].mass * points[i].value, sum.mass + points[i].mass};
      if (i + 1 < points.size() && (cuts >> i & 1) == 0) continue;
      centroids.push_back(sum.value / sum.mass);
      sum = {};
    }
    least = std::min(least, clustering_cost(points, centroids));
  }
  return least;
}

TEST(KMeans, FindsWhatBruteForceDoes) {
  std::mt19937 random(1);
  std::lognormal_distribution<double> draw(0, 1.5);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<WeightedPoint> points(2 + trial % 11);
    double value = -10;
    for (WeightedPoint& point : points) point = {value += draw(random), draw(random)};
    const int count = 1 + static_cast<int>(random() % points.size());
    const std::vector<double> centroids = kmeans(points, count);
    ASSERT_EQ(std::ssize(centroids), count);
    EXPECT_TRUE(std::ranges::is_sorted(centroids));
    EXPECT_NEAR(clustering_cost(points, centroids), least_cost_by_brute_force(points, count), 1e-7);
  }
}

TEST(KMeans, GivesTheLloydMaxLevelsOfANormalDistribution) {
  MassHistogram histogram({-6, 6}, 2001);
  for (int i = -60000; i <= 60000; ++i) {
    const float value = static_cast<float>(i) / 10000;
    histogram.add(value, std::exp(-value * value / 2));
  }
  EXPECT_THAT(kmeans(histogram.points(), 4),
              testing::Pointwise(testing::DoubleNear(0.005), {-1.510, -0.4528, 0.4528, 1.510}));
}

TEST(KMeans, KeepsFewerValuesThanCentroidsAsTheyAre) {
  MassHistogram histogram({-1, 1}, 100);
  EXPECT_THAT(kmeans(histogram.points(), 4), testing::IsEmpty());
  for (const float value : {0.5F, -1.0F, 0.5F}) histogram.add(value, 1);
  histogram.add(0.25F, 0);
  EXPECT_THAT(kmeans(histogram.points(), 4), testing::ElementsAre(-1, 0.5));
}

}  // namespace
}  // namespace bitfold
