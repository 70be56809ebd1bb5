#include "quantize/weights.h"

#include <numeric>

#include "passes/simplify.h"
#include "quantize/calibration.h"
#include "quantize/network.h"

namespace bitfold::test {
namespace {

class Weights : public Network {
 protected:
  /// Images whose pixels are one random level each, plus a little noise.
  std::shared_ptr<const Dataset> smooth_samples(int64_t count) {
    const Tensor levels = random.normal({count});
    return std::make_shared<MemoryDataset>(
        scaled_along(random.uniform({count, 4, 8, 8}, 0.9F, 1.1F), 0, levels.to_vector<float>()));
  }

  /// A layer is linear, so its weights times its mean patch must be the mean of its outputs.
  void expect_mean_patch_gives_mean_output(const Graph& model, size_t channel_axis) {
    const Graph graph = simplify(model);
    const Tensor x = random.uniform({4, 4, 8, 8}, 0, 1);
    const Calibration seen = calibrate(graph, {}, MemoryDataset(x), pool);
    const Layer layer = find_layers(graph).back();
    const std::vector<double> means = mean_patch(seen.moments.at(layer.output()));
    const Tensor y = output_of(graph, x);
    for (int64_t row = 0; row < layer.outputs; ++row) {
      std::vector<float> pick(layer.outputs);
      pick[row] = static_cast<float>(layer.outputs) / static_cast<float>(y.size());
      const std::vector<double> shares = scaled_along(y, channel_axis, pick).to_vector<double>();
      const std::vector<double> weights = layer.matrix().rows(row, row + 1).to_vector<double>();
      EXPECT_NEAR(std::inner_product(weights.begin(), weights.end(),
                                     &means[layer.first_input(row) * layer.taps], 0.0),
                  std::accumulate(shares.begin(), shares.end(), 0.0), 1e-5);
    }
  }
};

TEST_F(Weights, PatchesFollowStridesDilationsPaddingAndGroups) {
  const NameMap<Attribute> window = {
      {"strides", Ints{2, 1}}, {"dilations", Ints{1, 2}}, {"pads", Ints{1, 0, 2, 3}}, {"group", 2}};
  const auto of_input = op("Conv", {"x", constant(filters({6, 2, 3, 2}))}, window);
  expect_mean_patch_gives_mean_output(build({of_input}), 1);
  const auto deep = op("Conv", {conv("x", 4, 60), constant(filters({6, 30, 3, 2}))}, window);
  expect_mean_patch_gives_mean_output(build({deep}), 1);
}

TEST_F(Weights, PatchesOfAMatMulAreItsRowsInAnyLayout) {
  const auto product = op("MatMul", {conv("x", 4, 3), constant(filters({8, 5}))});
  expect_mean_patch_gives_mean_output(build({product}), 3);
}

TEST_F(Weights, ErrorFeedbackCancelsErrorsOnCorrelatedInputs) {
  const Graph graph = build({conv("x", 4, 16)});
  calibration = smooth_samples(64);
  held_out = smooth_samples(16);
  options.scheme = Scheme::kWeightOnly;
  const double with_feedback = least_sqnr(quantized(graph));
  options.rounding = Rounding::kNearest;
  EXPECT_GT(with_feedback, least_sqnr(quantized(graph)) + 6);
}

TEST_F(Weights, ErrorFeedbackFromAFewSamplesDoesNoHarm) {
  const Graph graph = build({op("MatMul", {op("Flatten", {"x"}), constant(filters({256, 64}))})});
  calibration = samples(3);
  options.scheme = Scheme::kWeightOnly;
  const double with_feedback = least_sqnr(quantized(graph));
  options.rounding = Rounding::kNearest;
  EXPECT_GT(with_feedback, least_sqnr(quantized(graph)) - 1);
}

}  // namespace
}  // namespace bitfold::test
