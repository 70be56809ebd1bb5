#include "measure/margins.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

namespace bitfold::test {
namespace {

/// Two classes with a margin of 2, which the other model makes 0.2 larger and smaller in turn.
template <class Scores>
double noise_of(float gain, const Scores& scores) {
  MarginNoise noise;
  for (const float error : {0.2F, -0.2F}) noise.add(scores(2), scores(gain * (2 + error)));
  return noise.relative_variance();
}

std::vector<float> logits(float margin) {
  return {5, 5 + margin};
}

std::vector<float> probabilities(float margin) {
  return {1 / (1 + std::exp(margin)), 1 / (1 + std::exp(-margin))};
}

TEST(MarginNoise, IsTheSameForLogitsProbabilitiesAndAnyGain) {
  EXPECT_NEAR(noise_of(1, logits), 0.01, 1e-6);
  EXPECT_NEAR(noise_of(0.5F, logits), 0.01, 1e-6);
  EXPECT_NEAR(noise_of(1, probabilities), 0.01, 1e-6);
}

TEST(MarginNoise, TellsWhatConfidentProbabilitiesHide) {
  MarginNoise noise;
  noise.add(probabilities(9), probabilities(9.2F));
  const float at_a_tie = probabilities(0.2F)[1] - 0.5F;
  EXPECT_NEAR(noise.near_tie_noise(), 2 * at_a_tie * at_a_tie, 1e-4);
}

TEST(MarginNoise, IsLargeForReversedOrBrokenScores) {
  EXPECT_GT(noise_of(-1, logits), 1);
  EXPECT_GT(noise_of(NAN, logits), 1);
}

}  // namespace
}  // namespace bitfold::test
