#include "measure/statistics.h"

#include <gtest/gtest.h>

#include <limits>
#include <random>

namespace bitfold {
namespace {

double sqnr_of(const std::vector<float>& expected, const std::vector<float>& actual) {
  ErrorSums sums;
  sums.add(expected, actual);
  return sums.sqnr_db();
}

TEST(Sqnr, ATenthOfTheSignalIsTwentyDecibels) {
  EXPECT_NEAR(sqnr_of({10, -20}, {11, -18}), 20, 1e-9);
}

TEST(Sqnr, StaysFinite) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  EXPECT_EQ(sqnr_of({0, 1, -kInfinity, kNan}, {0, 1, -kInfinity, kNan}), kMaxSqnrDb);
  EXPECT_EQ(sqnr_of({0}, {1}), -kMaxSqnrDb);
  EXPECT_EQ(sqnr_of({1, 2}, {1, kNan}), -kMaxSqnrDb);
  EXPECT_EQ(sqnr_of({1, kInfinity}, {1, 2}), -kMaxSqnrDb);
}

TEST(PairedInterval, ApproachesWaldsIntervalOnManySamples) {
  // 64 / 1600 +- 1.96 sqrt(236 - 64^2 / 1600) / 1600.
  const Interval interval = paired_interval(150, 86, 1600);
  EXPECT_NEAR(interval.low, 2.1, 0.05);
  EXPECT_NEAR(interval.high, 5.9, 0.05);
}

TEST(PairedInterval, IsWideWhenAFewSamplesAllAgree) {
  EXPECT_GT(paired_interval(0, 0, 50).high, 3);
}

TEST(PairedInterval, CoversTheTrueDropNineteenTimesInTwenty) {
  std::mt19937 random(3);
  int covered = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    const int lost = std::binomial_distribution<int>(1000, 0.015)(random);
    const int gained = std::binomial_distribution<int>(1000 - lost, 0.01 / 0.985)(random);
    const Interval interval = paired_interval(lost, gained, 1000);
    covered += interval.low <= 0.5 && 0.5 <= interval.high ? 1 : 0;
  }
  EXPECT_NEAR(covered, 950, 25);
}

TEST(Median, AveragesTheMiddleOfAnEvenCount) {
  EXPECT_EQ(median({9, 1, 2}), 2);
  EXPECT_EQ(median({9, 1, 2, 4}), 3);
}

}  // namespace
}  // namespace bitfold
