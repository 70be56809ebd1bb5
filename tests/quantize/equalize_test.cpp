#include "passes/simplify.h"
#include "quantize/calibration.h"
#include "quantize/channel_groups.h"
#include "quantize/network.h"

namespace bitfold::test {
namespace {

class Equalize : public Network {
 protected:
  /// A convolution whose four channels spread over a range of 1000 to 1.
  std::string uneven_conv(const std::string& x) {
    return conv(x, scaled_along(filters({4, 4, 3, 3}), 0, {4, 0.4F, 0.04F, 0.004F}),
                Tensor::zeros(DType::kFloat32, {4}));
  }
  /// One to which all four of those matter alike.
  std::string even_reader(const std::string& x) {
    return conv(x, scaled_along(filters({4, 4, 3, 3}), 1, {0.25F, 2.5F, 25, 250}),
                Tensor::zeros(DType::kFloat32, {4}));
  }

  void expect_exact_and_accurate(const Graph& model) {
    const Graph graph = simplify(model);
    const Tensor x = random.normal({32, 4, 8, 8});
    const Graph scaled = calibrate(graph, uniform_recipe(graph, {}), MemoryDataset(x), pool).graph;
    EXPECT_GT(sqnr_db(output_of(scaled, x), output_of(graph, x)), 100);
    // Unscaled, the two narrow channels would round to zero, and half the signal with them.
    EXPECT_GT(least_sqnr(quantized(model)), 25);
  }
};

TEST_F(Equalize, EvensOutChannelsThroughReluAndPooling) {
  expect_exact_and_accurate(build({even_reader(max_pool(relu(uneven_conv("x"))))}));
}

TEST_F(Equalize, ScalesAResidualChainAsAWhole) {
  const auto trunk = relu(uneven_conv("x"));
  const auto sum = relu(op("Add", {uneven_conv(relu(even_reader(trunk))), trunk}));
  expect_exact_and_accurate(build({even_reader(sum)}));
}

TEST_F(Equalize, KeepsTheLimitOfRelu6) {
  expect_exact_and_accurate(build({even_reader(relu6(uneven_conv("x")))}));
}

TEST_F(Equalize, PassesThroughAGate) {
  const auto gate = op("Sigmoid", {conv(op("GlobalAveragePool", {"x"}), 4, 4)});
  expect_exact_and_accurate(build({even_reader(op("Mul", {relu(uneven_conv("x")), gate}))}));
}

TEST_F(Equalize, AddsAMulWhereAnActivationCannotBeScaledThrough) {
  expect_exact_and_accurate(build({even_reader(op("HardSwish", {uneven_conv("x")}))}));
}

TEST_F(Equalize, AddsNoMulOfItsOwnForEvenChannels) {
  const Graph graph = build({conv(op("HardSwish", {max_pool(conv("x", 4, 4))}), 4, 4)});
  EXPECT_THAT(ops_of(parse_onnx(quantized(graph).bytes)), testing::Not(testing::Contains("Mul")));
}

TEST_F(Equalize, EvensOutAnInputWhoseFeaturesHaveDifferentUnits) {
  const auto uneven_samples = [&](int64_t count) {
    return std::make_shared<MemoryDataset>(
        scaled_along(random.normal({count, 4, 8, 8}), 1, {4, 0.4F, 0.04F, 0.004F}));
  };
  calibration = uneven_samples(64);
  held_out = uneven_samples(16);
  EXPECT_GT(least_sqnr(quantized(build({even_reader("x")}))), 25);
}

TEST_F(Equalize, LeavesAloneWhatCannotBeUndone) {
  const auto shown = relu(conv("x", 4, 4));
  const auto squashed = conv("x", 4, 4);
  const auto shifted = op("Add", {conv("x", 4, 4), constant(random.normal({1, 1, 8, 8}))});
  const Graph graph = simplify(build({shown, conv(shown, 4, 4), conv(squashed, 4, 4),
                                      op("Tanh", {squashed}), conv(shifted, 4, 4)}));
  for (const ChannelGroup& group : find_channel_groups(graph)) {
    EXPECT_THAT(group.writers, testing::IsEmpty());
    EXPECT_EQ(group.entries.size(), 1);
    EXPECT_EQ(group.is_branch, !group.values.contains("x"));
  }
}

}  // namespace
}  // namespace bitfold::test
