#include "passes/rewrite.h"
#include "quantize/network.h"

namespace bitfold::test {
namespace {

/// Post-training quantization is at its plainest, so that any gain is training's own.
class QuantizationAwareTraining : public Network {
 protected:
  QuantizationAwareTraining() {
    // Channels that are copies of each other leave weights room to make up for each other's errors.
    const auto alike = [&](int64_t count) {
      const Tensor image = random.normal({count, 1, 8, 8});
      return std::make_shared<MemoryDataset>(
          compute("Concat", std::vector(4, image), {{"axis", 1}}));
    };
    calibration = alike(512);
    held_out = alike(64);
    options.calibration_samples = 32;
    options.rounding = Rounding::kNearest;
    options.no_budget = true;
    options.epochs = 3;
    options.training = {.batch = 8, .bfloat16 = false};
  }

  /// Over post-training quantization, in decibels. Scales and biases alone would gain less than 1.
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
  EXPECT_GT(gain(), 1.5);
}

TEST_F(QuantizationAwareTraining, ImprovesAffineGroupsWithDynamicActivations) {
  options.scheme = Scheme::kDynamic;
  options.bits = 2;
  options.group_size = 6;
  options.affine = true;
  EXPECT_GT(gain(), 1.5);
}

TEST_F(QuantizationAwareTraining, KeepsTheStartIfNoEpochIsBetter) {
  options.scheme = Scheme::kFp16;
  options.rounding.reset();
  options.epochs = 1;
  options.training.learning_rate = 0.1;
  const QuantizeResult result = quantized(build({conv("x", 4, 4)}));
  EXPECT_TRUE(result.stages[0].kept);
  EXPECT_GT(least_sqnr(result), 70);
}

}  // namespace
}  // namespace bitfold::test
