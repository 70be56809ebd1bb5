#include "numerics/accumulator.h"

#include <gtest/gtest.h>

#include <limits>
#include <vector>

namespace bitfold {
namespace {

constexpr Grid kBytes = unsigned_grid(8);

TEST(Accumulator, OrdinaryLayersKeepTheirScale) {
  const std::vector<float> weights(4608, 0.1F);
  EXPECT_LT(min_weight_scale(weights, 3, 0.02F, kBytes), 0.1F / 127);
}

TEST(Accumulator, ABigBiasBesideTinyWeightsKeepsItsValue) {
  const std::vector<float> weights(9, 1e-9F);
  const float scale = accumulator_scale(min_weight_scale(weights, 2.5F, 0.03F, kBytes), 0.03F);
  EXPECT_NEAR(quantize_bias(2.5, scale, 9, kBytes).value_or(0) * double{scale}, 2.5, 1e-6);
}

TEST(Accumulator, AVeryLongSumFitsInInt32) {
  for (const int64_t depth : {70'000, 1'000'000, 7'800'000}) {
    const std::vector<float> weights(depth, 1);
    const QuantParams params{min_weight_scale(weights, 0, 1, kBytes), 0};
    const int64_t code = quantize_value(1, params, weight_grid(8));
    EXPECT_GT(code, 0);
    EXPECT_LE(code * 255 * depth, std::numeric_limits<int32_t>::max());
  }
}

TEST(Accumulator, ABiasLeavesRoomForTheProducts) {
  const int32_t room = std::numeric_limits<int32_t>::max() - 200 * 255;
  EXPECT_EQ(quantize_bias(room, 1, 200, kBytes), room);
  EXPECT_EQ(quantize_bias(room + 1, 1, 200, kBytes), std::nullopt);
}

}  // namespace
}  // namespace bitfold
