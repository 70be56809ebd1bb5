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

TEST_F(Equalize, LeavesAloneWhatCannotBeUndone) {
  const auto squashed = conv(op("HardSwish", {conv("x", 4, 4)}), 4, 4);
  const auto joined_to_input = conv(op("Add", {conv("x", 4, 4), "x"}), 4, 4);
  const auto shown = relu(conv("x", 4, 4));
  const auto base = conv("x", 4, 4);
  const auto squared = conv(op("Mul", {base, base}), 4, 4);
  const Graph graph =
      simplify(build({squashed, joined_to_input, shown, conv(shown, 4, 4), squared}));
  EXPECT_THAT(find_channel_groups(graph), testing::IsEmpty());
}

}  // namespace
}  // namespace bitfold::test
