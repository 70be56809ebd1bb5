#include <numeric>

#include "quantize/calibrators.h"
#include "quantize/channel_statistics.h"
#include "quantize/network.h"
#include "quantize/recipe.h"

namespace bitfold::test {
namespace {

Histogram histogram_of(std::span<const float> values, int threads = 1) {
  ThreadPool pool(threads);
  Histogram histogram(range_of(values));
  histogram.add(values, pool);
  return histogram;
}

double rounding_sqnr(std::span<const float> values, Range range, Grid grid) {
  const QuantParams params = choose_affine(range, grid);
  ErrorSums sums;
  for (const float x : values)
    sums.add(x, dequantize_value(quantize_value(x, params, grid), params));
  return sums.sqnr_db();
}

TEST(Histogram, CountsAllButZerosWhateverTheThreads) {
  std::vector<float> values = Random().normal({200'000}).to_vector<float>();
  std::fill_n(values.begin(), 1000, 0);
  const Histogram one = histogram_of(values);
  EXPECT_EQ(std::accumulate(one.counts().begin(), one.counts().end(), int64_t{0}), 199'000);
  EXPECT_TRUE(std::ranges::equal(one.counts(), histogram_of(values, 3).counts()));
}

TEST(Calibrators, MseFindsTheKnownOptimumForAGaussian) {
  // Max (1960): the best uniform quantizer of 16 levels has a step of 0.3352 deviations.
  const Tensor values = Random().normal({200'000});
  const Grid grid = unsigned_grid(4);
  const Range range = choose_range(histogram_of(values.values<float>()), Calibrator::kMse, grid);
  EXPECT_NEAR(choose_affine(range, grid).scale, 0.3352, 0.02);
  EXPECT_GT(rounding_sqnr(values.values<float>(), range, grid),
            rounding_sqnr(values.values<float>(), range_of(values.values<float>()), grid) + 2);
}

TEST(Calibrators, PercentileAndKlIgnoreAnOutlierThatMinMaxKeeps) {
  std::vector<float> values = Random().normal({300'000}).to_vector<float>();
  values[0] = 60;
  const Histogram histogram = histogram_of(values);
  EXPECT_FLOAT_EQ(choose_range(histogram, Calibrator::kMinMax, kActivationGrid).high, 60);
  for (const Calibrator calibrator : {Calibrator::kPercentile, Calibrator::kKl}) {
    const Range range = choose_range(histogram, calibrator, kActivationGrid);
    EXPECT_THAT(range.high, testing::AllOf(testing::Gt(3), testing::Lt(8)));
    EXPECT_LT(range.low, -3);
  }
}

TEST(Calibrators, AllKeepAUniformOrConstantDistributionWhole) {
  for (const std::vector<float>& values :
       {Random().uniform({100'000}, -1, 3).to_vector<float>(), std::vector<float>(100, 3),
        std::vector<float>(100, -3), std::vector<float>(100, 0)}) {
    for (const Calibrator calibrator :
         {Calibrator::kPercentile, Calibrator::kKl, Calibrator::kMse}) {
      const Range range = choose_range(histogram_of(values), calibrator, kActivationGrid);
      EXPECT_NEAR(range.low, range_of(values).low, 0.05);
      EXPECT_NEAR(range.high, range_of(values).high, 0.05);
    }
  }
}

TEST(ChannelStatistics, AreTheSameInBothLayouts) {
  ThreadPool pool(2);
  const Tensor planar = Tensor::of<float>({1, 3, 2}, {1, 3, -4, 0, 5, 5});
  const Tensor interleaved = Tensor::of<float>({1, 2, 3}, {1, -4, 5, 3, 0, 5});
  for (const Observation& seen :
       {Observation{0, planar, false}, Observation{0, interleaved, true}}) {
    ChannelStatistics statistics(3);
    statistics.add(seen, pool);
    statistics.add(seen, pool);
    EXPECT_EQ(statistics.mean_square(1), 8);
    EXPECT_EQ(statistics.range(1).low, -4);
    EXPECT_EQ(statistics.range().high, 5);
  }
}

}  // namespace
}  // namespace bitfold::test
