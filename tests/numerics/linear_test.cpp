#include "numerics/linear.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <random>
#include <vector>

namespace bitfold {
namespace {

TEST(Linear, AffineParametersMatchTheKnownAnswer) {
  const QuantParams params = choose_affine({-2, 6}, signed_grid(8));
  EXPECT_FLOAT_EQ(params.scale, 8.0F / 255);
  EXPECT_EQ(params.zero_point, -64);
}

TEST(Linear, SymmetricWeightsMatchTheKnownAnswer) {
  const std::vector<float> weights = {-0.82F, -0.35F, 0.10F, 0.47F, 0.91F};
  const QuantParams params = choose_symmetric(range_of(weights), weight_grid(8));
  EXPECT_FLOAT_EQ(params.scale, 0.91F / 127);
  EXPECT_EQ(params.zero_point, 0);
  std::vector<int32_t> codes;
  codes.reserve(weights.size());
  for (const float weight : weights)
    codes.push_back(quantize_value(weight, params, weight_grid(8)));
  EXPECT_THAT(codes, testing::ElementsAre(-114, -49, 14, 66, 127));
}

TEST(Linear, RangeAlwaysHoldsZero) {
  EXPECT_EQ(choose_affine({2, 255}, unsigned_grid(8)), (QuantParams{1, 0}));
  EXPECT_EQ(choose_affine({-255, -2}, unsigned_grid(8)), (QuantParams{1, 255}));
}

TEST(Linear, TiesGoToEvenBeforeTheZeroPointIsAdded) {
  const QuantParams params{1, 3};
  EXPECT_EQ(quantize_value(0.5F, params, unsigned_grid(8)), 3);
  EXPECT_EQ(quantize_value(1.5F, params, unsigned_grid(8)), 5);
  EXPECT_EQ(quantize_value(-2.5F, params, unsigned_grid(8)), 1);
}

TEST(Linear, OnlyInt8WeightsLeaveOutTheLowestCode) {
  const float lowest = -std::numeric_limits<float>::infinity();
  EXPECT_EQ(quantize_value(lowest, {}, weight_grid(8)), -127);
  EXPECT_EQ(quantize_value(lowest, {}, weight_grid(4)), -8);
  EXPECT_EQ(quantize_value(1e30F, {}, weight_grid(4)), 7);
}

TEST(Linear, NoValueInsideTheRangeIsOffByMoreThanHalfAStep) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> unit;
  for (int trial = 0; trial < 2000; ++trial) {
    const Range range{-10 * unit(random), 10 * unit(random)};
    const Grid grid = unsigned_grid(2 + trial % 7);
    const QuantParams params = choose_affine(range, grid);
    for (const float value : {range.low, range.high, range.high * unit(random)}) {
      const float restored = dequantize_value(quantize_value(value, params, grid), params);
      ASSERT_LE(std::abs(restored - value), params.scale * 0.5001F);
    }
    ASSERT_EQ(dequantize_value(quantize_value(0, params, grid), params), 0);
  }
}

TEST(Linear, ExtremeRangesGiveUsableScales) {
  const float most = std::numeric_limits<float>::max();
  for (const Range range : {Range{0, 0}, Range{0, 1e-44F}, Range{-most, most}}) {
    EXPECT_TRUE(std::isnormal(choose_affine(range, unsigned_grid(8)).scale));
    EXPECT_TRUE(std::isnormal(choose_symmetric(range, weight_grid(8)).scale));
  }
}

}  // namespace
}  // namespace bitfold
