#include <numeric>

#include "graph/links.h"
#include "quantize/network.h"

namespace bitfold::test {
namespace {

class Apply : public Network {
 protected:
  /// The operators of the written file, with each Q and DQ pair as "round", and no weights.
  std::string outline(const Graph& graph) {
    std::string text;
    for (const Node& node : parse_onnx(quantized(graph).bytes).nodes) {
      if (node.op == "DequantizeLinear") continue;
      text += (text.empty() ? "" : " ") + (node.op == "QuantizeLinear" ? "round" : node.op);
    }
    return text;
  }

  /// The steps that the runtime takes in float, apart from moving values.
  std::vector<std::string> float_steps(const QuantizeResult& result) {
    const Tensor x = random.normal({1, 4, 8, 8});
    std::vector<std::string> names;
    for (const StepInfo& step : Session(Model(parse_onnx(result.bytes)), pool).steps({&x, 1})) {
      const bool moves = step.op == "Transpose" || step.op == "Reshape" || step.op == "Flatten";
      if (!step.integer && !moves && !step.op.ends_with("QuantizeLinear")) names.push_back(step.op);
    }
    return names;
  }
};

TEST_F(Apply, DropsClampsThatTheRangeImpliesAndLeavesLogitsInFloat) {
  const auto features = relu6(conv(max_pool(relu(conv("x", 4, 8))), 8, 8));
  EXPECT_EQ(outline(build({classifier(features, 8, 5)})),
            "round Conv round MaxPool round Conv round GlobalAveragePool round Flatten round Gemm");
}

TEST_F(Apply, RoundsOnlyOneOperandOfAResidualSum) {
  const auto shortcut = conv("x", 4, 8);
  const auto sum = op("Add", {conv("x", 4, 8), shortcut});
  EXPECT_EQ(outline(build({conv(op("HardSwish", {sum}), 8, 2)})),
            "round Conv round Conv Add HardSwish round Conv");
}

TEST_F(Apply, KeepsAReluWhoseRangeIsSharedWithSignedValues) {
  const auto positive = relu(conv("x", 4, 4));
  const auto both = op("Concat", {positive, conv("x", 4, 4)}, {{"axis", 1}});
  const Graph graph = build({conv(both, 8, 2)});
  EXPECT_EQ(outline(graph), "round Conv Relu round Conv round Concat round Conv");
  EXPECT_GT(least_sqnr(quantized(graph)), 33);
}

TEST_F(Apply, LeavesADetectionHeadInFloatAndSaysWhy) {
  const auto features = relu(conv("x", 4, 8));
  const auto boxes = op("Mul", {op("Sigmoid", {conv(features, 8, 4)}), scalar(640)});
  const auto scores = op("Softmax", {conv(features, 8, 3)}, {{"axis", 1}});
  const QuantizeResult result = quantized(build({op("Concat", {boxes, scores}, {{"axis", 1}})}));
  EXPECT_GT(least_sqnr(result), 33);
  ASSERT_EQ(result.float_nodes.size(), 2);
  EXPECT_EQ(result.float_nodes[0].reason, "it has a float constant");
  EXPECT_EQ(result.float_nodes[1].reason, "it has no integer kernel");
}

TEST_F(Apply, TheRuntimeComputesAllOfAMobileBlockInIntegers) {
  const auto trunk = op("HardSwish", {conv("x", 4, 8)});
  const auto wide =
      relu6(conv(trunk, filters({8, 1, 3, 3}), Tensor::zeros(DType::kFloat32, {8}), 8));
  const auto gate = op("HardSigmoid", {conv(op("GlobalAveragePool", {wide}), 8, 8)});
  const auto sum = op("Add", {trunk, conv(op("Mul", {wide, gate}), 8, 8)});
  const auto both = op("Concat", {max_pool(sum), max_pool(op("Tanh", {sum}))}, {{"axis", 1}});
  const QuantizeResult result = quantized(build({classifier(both, 16, 5)}));
  EXPECT_THAT(result.float_nodes, testing::IsEmpty());
  EXPECT_THAT(float_steps(result), testing::IsEmpty());
  EXPECT_GT(least_sqnr(result), 30);
}

TEST_F(Apply, AnOutputThatALayerAlsoReadsStaysUnrounded) {
  const auto features = relu(conv("x", 4, 8));
  const Graph graph = parse_onnx(quantized(build({features, conv(features, 8, 2)})).bytes);
  EXPECT_NE(Links(graph).producer(features, "Relu"), nullptr);
}

TEST_F(Apply, ZeroChannelsTinyWeightsAndDeadLayersKeepTheirBiases) {
  const Tensor bias = Tensor::vector<float>({0, 0.8F, -2.5F, 0.1F});
  const auto pruned = conv("x", scaled_along(filters({4, 4, 3, 3}), 0, {0, 0, 1e-9F, 1}), bias);
  const auto tiny = conv("x", random.normal({4, 4, 3, 3}, 1e-9F), bias);
  const auto dead = relu(conv("x", filters({2, 4, 1, 1}), Tensor::vector<float>({-50, -50})));
  const Graph graph = build({pruned, tiny, conv(dead, filters({4, 2, 3, 3}), bias)});
  for (const Granularity granularity : {Granularity::kChannel, Granularity::kTensor}) {
    options.granularity = granularity;
    EXPECT_GT(least_sqnr(quantized(graph)), 40);
  }
}

TEST_F(Apply, ALongSumDoesNotOverflow) {
  constexpr int64_t kDepth = 100'000;
  GraphBuilder b;
  const auto weights = b.constant(random.uniform({2, kDepth}, 0.9F, 1));
  const auto y = b.op("Gemm", {b.input("x", {Dim::symbol("n"), kDepth}), weights}, {{"transB", 1}});
  calibration = std::make_shared<MemoryDataset>(random.uniform({2, kDepth}, 0.9F, 1));
  held_out = std::make_shared<MemoryDataset>(random.uniform({2, kDepth}, 0.9F, 1));
  EXPECT_GT(least_sqnr(quantized(b.build({y}))), 40);
}

TEST_F(Apply, SharedWeightsAreStoredOnce) {
  const auto weights = constant(filters({8, 8}));
  const QuantizeResult result =
      quantized(build({op("MatMul", {relu(op("MatMul", {"x", weights})), weights})}));
  EXPECT_GT(least_sqnr(result), 30);
  const auto is_matrix = [](const auto& entry) { return entry.second.rank() == 2; };
  EXPECT_EQ(std::ranges::count_if(parse_onnx(result.bytes).constants, is_matrix), 1);
}

TEST_F(Apply, BiasCorrectionKeepsTheMeanOfAPaddedConvolution) {
  // One large tap makes the others round to zero, and so lose what they add to the mean.
  std::vector<float> weights(36, 0.003F);
  weights[4] = 1;
  const Graph graph =
      build({conv("x", Tensor::of({1, 4, 3, 3}, weights), Tensor::zeros(DType::kFloat32, {1}))});
  const Tensor x = random.uniform({64, 4, 8, 8}, 0, 2);
  calibration = std::make_shared<MemoryDataset>(x);
  options.no_budget = true;
  const auto mean = [&](const Graph& model) {
    const std::vector<double> y = output_of(model, x).to_vector<double>();
    return std::accumulate(y.begin(), y.end(), 0.0) / static_cast<double>(y.size());
  };
  EXPECT_NEAR(mean(parse_onnx(quantized(graph).bytes)), mean(graph), 1e-3);
}

}  // namespace
}  // namespace bitfold::test
