#include "quantize/network.h"

namespace bitfold::test {
namespace {

/// Post-training quantization is at its plainest, so that any gain is training's own.
class QuantizationAwareTraining : public Network {
 protected:
  QuantizationAwareTraining() {
    calibration = samples(512);
    options.calibration_samples = 32;
    options.rounding = Rounding::kNearest;
    options.no_budget = true;
    options.epochs = 2;
    options.training = {.batch = 8, .bfloat16 = false};
  }

  /// The result's gain over post-training quantization, in decibels.
  double gain() {
    const auto stem = relu(conv("x", 4, 16));
    const auto trunk = max_pool(relu(op("Add", {conv(stem, 16, 16), stem})));
    const QuantizeResult result = quantized(build({conv(trunk, 16, 4)}));
    for (size_t i = 1; i < result.stages.size(); ++i) {
      const Stage& epoch = result.stages[i];
      EXPECT_NEAR(epoch.simulated.value_or(0), score_of(epoch.evaluation).value_or(9), 0.2);
    }
    EXPECT_EQ(result.stages.size(), options.epochs + 1);
    return least_sqnr(result) - score_of(result.stages[0].evaluation).value_or(0);
  }
};

TEST_F(QuantizationAwareTraining, ImprovesACodebook) {
  options.scheme = Scheme::kKMeans;
  options.bits = 2;
  EXPECT_GT(gain(), 1.5);
}

// With one codebook and no scale, only the masters, the centroids and the biases can learn.
TEST_F(QuantizationAwareTraining, ImprovesATextbookCodebook) {
  options.scheme = Scheme::kKMeans;
  options.bits = 2;
  options.act_bits = 32;
  options.granularity = Granularity::kTensor;
  EXPECT_GT(gain(), 1.5);
}

TEST_F(QuantizationAwareTraining, ImprovesLinearWeightsAndActivations) {
  options.scheme = Scheme::kStatic;
  options.bits = 3;
  options.act_bits = 4;
  EXPECT_GT(gain(), 0.7);
}

TEST_F(QuantizationAwareTraining, ImprovesAffineGroupsWithDynamicActivations) {
  options.scheme = Scheme::kDynamic;
  options.bits = 2;
  options.group_size = 6;
  options.affine = true;
  EXPECT_GT(gain(), 1);
}

TEST_F(QuantizationAwareTraining, KeepsTheStartIfNoEpochIsBetter) {
  options.scheme = Scheme::kFp16;
  options.rounding.reset();
  options.epochs = 1;
  const QuantizeResult result = quantized(build({conv("x", 4, 4)}));
  EXPECT_TRUE(result.stages[0].kept);
  EXPECT_GT(least_sqnr(result), 70);
}

}  // namespace
}  // namespace bitfold::test
