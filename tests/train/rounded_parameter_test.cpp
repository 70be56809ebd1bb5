#include "train/rounded_parameter.h"

#include <gmock/gmock.h>

#include "kernels/kernel_set.h"
#include "support/compare.h"
#include "train/schedule.h"

namespace bitfold::test {
namespace {

using testing::FloatNear;
using testing::Pointwise;

/// One output with a few inputs, under plain gradient descent at a rate of 1.
class Rounded : public testing::Test {
 protected:
  static EncodedWeights encode(const std::vector<int8_t>& labels, const Tensor& table, int bits) {
    return {.shape = {1, std::ssize(labels)},
            .bits = bits,
            .labels = pack_labels(Tensor::vector(labels), bits),
            .table = table};
  }

  std::vector<float> step(RoundedParameter& weights, const std::vector<float>& gradient) {
    weights.update({training_kernels(default_kernel_set(), false), pool, options, 1, 1},
                   gradient.data());
    EXPECT_TRUE(all_close(decode_weights(weights.encoded()), permuted(weights.value(), {1, 0})));
    return weights.value().to_vector<float>();
  }

  ThreadPool pool{1};
  TrainOptions options{.optimizer = Optimizer::kSgd, .learning_rate = 1};
};

TEST_F(Rounded, CodesTakeTheGradientAndCentroidsBecomeTheirMeans) {
  const Tensor floats = Tensor::of<float>({1, 4}, {-1.25F, -0.75F, 0.75F, 1.25F});
  RoundedParameter weights({encode({0, 0, 1, 1}, Tensor::vector<float>({-1, 1}), 1)}, floats,
                           {1, 0});
  EXPECT_THAT(weights.value().to_vector<float>(), testing::ElementsAre(-1, -1, 1, 1));
  // The masters become -2, 0.4, 0.5 and 2.1, so the second changes its label.
  EXPECT_THAT(step(weights, {0.75F, -1.15F, 0.25F, -0.85F}),
              Pointwise(FloatNear(1e-5F), {-2, 1, 1, 1}));
  EXPECT_THAT(weights.state(false)[0].to_vector<float>(),
              Pointwise(FloatNear(1e-5F), {-2.0F, 0.4F, 0.5F, 2.1F}));
}

TEST_F(Rounded, ALinearGridLearnsItsScaleAndKeepsItsEnds) {
  EncodedWeights start = encode({-2, 0, 1}, linear_table(2), 2);
  start.scales = Tensor::vector<float>({0.5F});
  RoundedParameter weights({start, weight_grid(2)}, Tensor::of<float>({1, 3}, {-1, 0.2F, 0.5F}),
                           {1, 0});
  // The scale's logarithm has the gradient 0.1 * -1 + -0.4 * 0.5, and the codes move by 2 a unit.
  const float scale = 0.5F * std::exp(0.3F);
  EXPECT_THAT(step(weights, {0.1F, -0.1F, -0.4F}),
              Pointwise(FloatNear(1e-5F), {-2 * scale, scale, scale}));
  EXPECT_LT(weights.state(false)[0].values<float>()[2], 1.5F);
}

TEST(Schedule, WarmsUpAndFallsToZeroInEachCycle) {
  Schedule schedule({16, 32}, 2, false);
  std::vector<double> rates;
  for (int step = 0; step < 48; ++step, schedule.record(1)) rates.push_back(schedule.rate());
  EXPECT_LT(rates[0], rates[1]);
  EXPECT_EQ(rates[2], 2);
  EXPECT_LT(rates[15], 0.05);
  EXPECT_EQ(rates[20], 2);
  EXPECT_LT(rates[47], 0.01);
  EXPECT_THAT(doubling_cycles(10), testing::ElementsAre(1, 2, 7));
}

TEST(Schedule, LowersItsOwnRateWhenTheLossRisesAndFailsWhenItExplodes) {
  Schedule adapting({400}, 1, true);
  Schedule fixed({400}, 1, false);
  const auto record = [&](int steps, double loss) {
    int starts = 0;
    for (int step = 0; step < steps; ++step) {
      fixed.record(loss);
      starts += adapting.record(loss) ? 0 : 1;
    }
    return starts;
  };
  EXPECT_EQ(record(20, 1), 0);
  EXPECT_EQ(record(1, 50), 1);
  EXPECT_EQ(record(150, 1), 0);
  EXPECT_EQ(adapting.rate(), fixed.rate() / 4);
  EXPECT_EQ(record(10, 8), 0);
  EXPECT_EQ(adapting.rate(), fixed.rate() / 8);
  EXPECT_THROW(fixed.record(1e9), Error);
  EXPECT_THROW(adapting.record(std::nan("")), Error);
}

}  // namespace
}  // namespace bitfold::test
