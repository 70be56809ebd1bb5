#include "quantize/pruning.h"

#include <numeric>

#include "passes/simplify.h"
#include "quantize/network.h"
#include "quantize/prune/refit.h"
#include "quantize/prune/widths.h"

namespace bitfold::test {
namespace {

using testing::ElementsAre;

class Pruning : public Network {
 protected:
  /// Each entry of `axis` twice in a row.
  static Tensor doubled(const Tensor& tensor, size_t axis = 0) {
    const int64_t stride = element_count(std::span(tensor.shape()).subspan(axis + 1));
    std::vector<float> values;
    for (int64_t i = 0; i < 2 * tensor.size(); ++i) {
      values.push_back(tensor.values<float>()[i / (2 * stride) * stride + i % stride]);
    }
    Shape shape = tensor.shape();
    shape[axis] *= 2;
    return Tensor::of(shape, values);
  }

  /// 16 channels in equal pairs. Half of them can go for free, but only if the readers are
  /// repaired.
  std::string twins(const std::string& x, int64_t inputs, int64_t kernel = 3) {
    const Tensor weights = doubled(filters({8, inputs, kernel, kernel}));
    return conv(x, weights, doubled(random.normal({8}, 0.1F)));
  }

  std::string dense(const std::string& x, const Tensor& weights) {
    return op("Gemm", {x, constant(weights)}, {{"transB", 1}});
  }

  Graph finish(const std::vector<std::string>& outputs) { return simplify(build(outputs)); }

  Graph pruned(const Graph& graph, double kept, PruningCost cost = PruningCost::kWeights) {
    return prune_channels(graph, cost, kept, *calibration, pool);
  }

  double fidelity(const Graph& changed, const Graph& graph) {
    return sqnr_db(output_of(changed, unseen), output_of(graph, unseen));
  }

  static Ints widths_of(const Graph& graph) {
    Ints widths;
    for (const Layer& layer : find_layers(graph)) widths.push_back(layer.outputs);
    return widths;
  }

  static KeptChannels first_channels(const ChannelTies& ties, int64_t count) {
    Ints channels(count);
    std::iota(channels.begin(), channels.end(), 0);
    return {ties.widths.size(), channels};
  }

  /// Pruning down to the floor gives these widths, and outputs that are nearly the same.
  void expect_lossless(const std::string& output, const Ints& widths) {
    const Graph graph = finish({output});
    const Graph result = pruned(graph, 0.01);
    EXPECT_EQ(widths_of(result), widths);
    EXPECT_EQ(ops_of(result), ops_of(graph));
    EXPECT_GT(fidelity(result, graph), 30);
  }

  void expect_pinned(const std::vector<std::string>& outputs) {
    const Graph graph = finish(outputs);
    EXPECT_TRUE(identical(serialize_onnx(pruned(graph, 0.1)), serialize_onnx(graph)));
  }

  Tensor unseen = random.normal({16, 4, 8, 8});
};

TEST_F(Pruning, RemovesDuplicatesThroughActivationsPoolsAndPadding) {
  const auto padded = op("Pad", {relu(twins("x", 4)), ints({0, 0, 1, 1, 0, 0, 1, 1})});
  expect_lossless(classifier(op("HardSwish", {twins(max_pool(padded), 16)}), 16, 5), {8, 8, 5});
}

TEST_F(Pruning, RemovesAttentionHeadsThatRepeatAnother) {
  const auto tokens = op("Reshape", {"x", ints({0, 16, 16})});
  const auto heads = [&](const Ints& perm) {
    const Tensor one = random.normal({16, 1, 6}, 0.3F);
    const Tensor four = doubled(doubled(one, 1), 1).reshaped({16, 24});
    const auto all = op("MatMul", {tokens, constant(four)});
    return op("Transpose", {op("Reshape", {all, ints({0, 16, 4, 6})})}, {{"perm", perm}});
  };
  const auto scores = op("MatMul", {heads({0, 2, 1, 3}), heads({0, 2, 3, 1})});
  const auto masked = op("Add", {scores, constant(random.normal({16, 16}))});
  const auto context = op("MatMul", {op("Softmax", {masked}), heads({0, 2, 1, 3})});
  const auto joined = op("Transpose", {context}, {{"perm", Ints{0, 2, 1, 3}}});
  const auto rows = op("Reshape", {joined, ints({0, 16, 24})});
  expect_lossless(op("MatMul", {rows, constant(filters({24, 5}))}), {6, 6, 6, 5});
}

TEST_F(Pruning, MovesConstantChannelsIntoTheBias) {
  const Tensor weights = scaled_along(filters({16, 4, 3, 3}), 0, {0, 1});
  const auto hidden = relu(conv("x", weights, random.normal({16})));
  expect_lossless(op("Conv", {hidden, constant(filters({6, 16, 1, 1}))}), {8, 6});
}

TEST_F(Pruning, DropsLoudChannelsThatNothingReads) {
  const Tensor weights = scaled_along(filters({16, 4, 3, 3}), 0, {10, 1});
  const auto hidden = relu(conv("x", weights, random.normal({16}, 0.1F)));
  const Tensor reading = scaled_along(filters({6, 16, 3, 3}), 1, {0, 1});
  expect_lossless(conv(hidden, reading, random.normal({6})), {8, 6});
}

TEST_F(Pruning, FollowsResidualsAndSqueezeExcite) {
  const auto trunk = relu(twins("x", 4));
  const auto branch = twins(relu(twins(trunk, 16)), 16);
  const auto squeezed = relu(twins(op("GlobalAveragePool", {branch}), 16, 1));
  const auto gated = op("Mul", {branch, op("Sigmoid", {twins(squeezed, 16, 1)})});
  expect_lossless(conv(relu(op("Add", {trunk, gated})), 16, 6), {8, 8, 8, 8, 8, 6});
}

TEST_F(Pruning, FollowsConcatenationAtEachOffset) {
  const auto left = relu(twins("x", 4));
  const auto right = relu(twins("x", 4));
  const auto joined = op("Concat", {left, "x", right, op("Tanh", {left})}, {{"axis", -3}});
  const auto scaled = op("Mul", {joined, constant(doubled(random.uniform({26, 1, 1}, 1, 2)))});
  expect_lossless(conv(relu(scaled), 52, 6), {8, 8, 6});
}

TEST_F(Pruning, FollowsDepthwiseConvolutions) {
  const auto expanded = relu6(twins("x", 4));
  const Tensor weights = doubled(filters({8, 1, 3, 3}));
  const auto filtered = conv(expanded, weights, doubled(random.normal({8}, 0.1F)), 16);
  expect_lossless(conv(relu6(filtered), 16, 6), {8, 8, 6});
}

TEST_F(Pruning, FollowsADepthwiseMultiplier) {
  const auto expanded = relu(twins("x", 4));
  const Tensor weights = doubled(filters({8, 2, 3, 3})).reshaped({32, 1, 3, 3});
  const auto filtered = conv(expanded, weights, Tensor::zeros(DType::kFloat32, {32}), 16);
  expect_lossless(conv(relu(filtered), 32, 6), {8, 16, 6});
}

TEST_F(Pruning, FollowsFlattenedImagesIntoAnMlp) {
  const auto flat = op("Flatten", {max_pool(max_pool(relu(twins("x", 4))))});
  const auto hidden = relu(dense(flat, doubled(filters({8, 64}))));
  expect_lossless(dense(hidden, filters({5, 16})), {8, 8, 5});
}

TEST_F(Pruning, FollowsTheLastAxisBetweenMatrixProducts) {
  const auto tokens = op("Transpose", {relu(twins("x", 4))}, {{"perm", Ints{0, 2, 3, 1}}});
  const auto product = op("MatMul", {tokens, constant(doubled(filters({16, 8}), 1))});
  const auto hidden = relu(op("Add", {product, constant(doubled(random.normal({8})))}));
  const auto pooled = op("ReduceMax", {hidden, ints({1})}, {{"keepdims", 0}});
  expect_lossless(op("MatMul", {pooled, constant(filters({16, 5}))}), {8, 8, 5});
}

TEST_F(Pruning, LeavesASharedConstantWholeForItsOtherReaders) {
  const auto offset = constant(doubled(random.normal({8, 1, 1})));
  const auto hidden = op("Add", {relu(twins("x", 4)), offset});
  expect_lossless(op("Add", {relu(conv(hidden, 16, 16)), offset}), {8, 16});
}

TEST_F(Pruning, PinsChannelsThatMeetAnInputOrAnOutput) {
  const auto inputs = op("Concat", {"x", "x", "x", "x"}, {{"axis", 1}});
  const auto shown = relu(conv(op("Add", {twins("x", 4), inputs}), 16, 16));
  expect_pinned({conv(shown, 16, 6), shown});
}

TEST_F(Pruning, PinsChannelsAroundGroupedConvolutionsAndSharedWeights) {
  const auto grouped = conv(twins("x", 4), filters({16, 8, 3, 3}), random.normal({16}), 2);
  const auto shared = constant(filters({16, 16, 1, 1}));
  const auto once = relu(op("Conv", {relu(twins(grouped, 16)), shared}));
  expect_pinned({conv(op("Conv", {once, shared}), 16, 6)});
}

TEST_F(Pruning, PinsChannelsThatAreMixedOrMoved) {
  const auto soft = op("Softmax", {twins("x", 4)}, {{"axis", 1}});
  const auto reshaped = op("Reshape", {twins(soft, 16), ints({0, 32, 4, 8})});
  const auto padded = op("Pad", {twins(reshaped, 32), ints({0, 2, 0, 0, 0, 0, 0, 0})});
  const auto mean = op("ReduceMean", {twins(padded, 18), ints({1})});
  const auto last = op("Transpose", {twins(mean, 1)}, {{"perm", Ints{0, 2, 3, 1}}});
  expect_pinned({dense(op("Flatten", {last}), filters({5, 512}))});
}

TEST_F(Pruning, PinsASumOfDifferentlyJoinedChannels) {
  const auto joined = op("Concat", {twins("x", 4), twins("x", 4)}, {{"axis", 1}});
  expect_pinned({conv(op("Add", {joined, conv("x", 4, 32)}), 32, 6)});
}

TEST_F(Pruning, LandsJustUnderTheCostAtWidthsThatSuitTheKernels) {
  calibration = samples(8);
  const auto first = max_pool(relu(conv("x", 4, 64)));
  const auto second = relu(conv(first, filters({96, 64, 1, 1}), random.normal({96}, 0.1F)));
  const Graph graph = finish({classifier(second, 96, 5)});
  for (const PruningCost cost : {PruningCost::kWeights, PruningCost::kTime}) {
    const Graph result = pruned(graph, 0.5, cost);
    const double kept =
        pruning_cost(result, cost, {&unseen, 1}) / pruning_cost(graph, cost, {&unseen, 1});
    EXPECT_LE(kept, 0.5);
    EXPECT_GT(kept, 0.4);
    const int64_t step = cost == PruningCost::kTime ? 16 : 8;
    EXPECT_EQ(widths_of(result)[0] % step + widths_of(result)[1] % step, 0);
  }
  EXPECT_EQ(pruning_cost(graph, PruningCost::kWeights, {}), 64 * 36 + 96 * 64 + 5 * 96);
}

TEST_F(Pruning, SparesTheSetThatTheOutputDependsOn) {
  const auto branch = [&](float gain) {
    return op("Mul", {op("Tanh", {conv(relu(conv("x", 4, 16)), 16, 6)}), scalar(gain)});
  };
  const auto quiet = branch(0.01F);
  const auto loud = branch(1);
  const auto sum = op("Add", {op("Add", {quiet, loud}), branch(0.01F)});
  EXPECT_THAT(widths_of(pruned(finish({sum}), 0.67)), ElementsAre(8, 6, 16, 6, 8, 6));
}

TEST_F(Pruning, NarrowsNoSetFarMoreThanTheOthers) {
  const auto left = conv(relu(conv("x", 4, 64)), 64, 6);
  const Graph graph = finish({op("Add", {left, conv(relu(conv("x", 4, 64)), 64, 6)})});
  const ChannelTies ties = find_channel_ties(graph);
  std::vector<ErrorCurve> errors(2, ErrorCurve(65));
  std::iota(errors[1].rbegin(), errors[1].rend(), 0);
  const WidthCost cost(graph, ties, PruningCost::kWeights, {});
  EXPECT_THAT(choose_widths(errors, cost, 0.5), ElementsAre(16, 48));
}

TEST_F(Pruning, TradesBackAStepThatALaterOneMadeNeedless) {
  const auto left = conv(relu(conv("x", 4, 48)), 48, 6);
  const Graph graph = finish({op("Add", {left, conv(relu(conv("x", 4, 48)), 48, 6)})});
  const ChannelTies ties = find_channel_ties(graph);
  // Two steps are needed. The cheapest first one is the left set's, but the right set's second is
  // free.
  std::vector<ErrorCurve> errors(2, ErrorCurve(49, 100));
  errors[0][48] = errors[1][48] = 0;
  errors[0][40] = 1;
  errors[1][40] = errors[1][32] = 2;
  const WidthCost cost(graph, ties, PruningCost::kWeights, {});
  EXPECT_THAT(choose_widths(errors, cost, 0.84), ElementsAre(48, 32));
}

TEST_F(Pruning, RefittingFindsWhatOtherChannelsKnow) {
  // Eight linear channels span the four of the input, so any eight tell all.
  const auto hidden = conv("x", filters({16, 4, 1, 1}), random.normal({16}));
  const Graph graph = finish({relu(op("Conv", {hidden, constant(filters({6, 16, 3, 3}))}))});
  const ChannelTies ties = find_channel_ties(graph);
  const KeptChannels kept = first_channels(ties, 8);
  const Graph cut = narrow_graph(graph, ties, kept);
  EXPECT_LT(fidelity(cut, graph), 10);
  const Graph fitted = refit_layers(graph, cut, ties, kept, *calibration, pool, ignore_progress);
  EXPECT_GT(fidelity(fitted, graph), 30);
}

TEST_F(Pruning, GivesTheSameBytesOnAnyNumberOfThreads) {
  const Graph graph = finish({classifier(relu(conv(relu(conv("x", 4, 16)), 16, 16)), 16, 5)});
  ThreadPool alone(1);
  const Graph expected = prune_channels(graph, PruningCost::kWeights, 0.5, *calibration, alone);
  EXPECT_TRUE(identical(serialize_onnx(pruned(graph, 0.5)), serialize_onnx(expected)));
}

TEST_F(Pruning, CopesWithOneBlankSample) {
  const Graph graph = finish({classifier(relu(twins("x", 4)), 16, 5)});
  unseen = Tensor::zeros(DType::kFloat32, {1, 4, 8, 8});
  calibration = std::make_shared<MemoryDataset>(unseen);
  const Graph result = pruned(graph, 0.5);
  EXPECT_THAT(widths_of(result), ElementsAre(8, 5));
  EXPECT_GT(fidelity(result, graph), 30);
}

TEST_F(Pruning, RejectsActivationsThatOverflowAndKeepingNothing) {
  const Graph graph = finish({conv(relu(twins("x", 4)), 16, 6)});
  EXPECT_TRUE(rejects([&] { pruned(graph, 0); }, "share above 0"));
  calibration = std::make_shared<MemoryDataset>(random.normal({4, 4, 8, 8}, 1e30F));
  EXPECT_TRUE(rejects([&] { pruned(graph, 0.5); }, "(Conv) is not finite"));
}

}  // namespace
}  // namespace bitfold::test
