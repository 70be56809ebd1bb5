#include "passes/simplify.h"
#include "quantize/apply.h"
#include "quantize/layer_walk.h"
#include "quantize/network.h"

namespace bitfold::test {
namespace {

LayerRecipe codebook_of(int bits, ActivationRecipe activations = kFloatActivations) {
  return {{.form = WeightForm::kCodebook, .bits = bits}, activations};
}

class Schemes : public Network {
 protected:
  Graph chain(int layers) {
    std::string value = conv("x", 4, 16);
    for (int i = 1; i < layers; ++i) value = conv(relu(value), 16, 16);
    return simplify(build({value}));
  }

  /// The weights of a MatMul, after quantizing them with no data.
  Tensor round_trip(const Tensor& weights, const LayerRecipe& recipe) {
    const Node node{"MatMul", {"x", "w"}, {"y"}};
    const Layer layer{&node, &weights, nullptr, weights.shape()[1], weights.shape()[0]};
    return decode_weights(WeightQuantizer(layer, {}, pool).quantize(recipe).encoded);
  }

  double sqnr_of(const Graph& graph, const Graph& quantized) {
    ErrorSums sums;
    sums.add(output_of(graph, images).values<float>(),
             output_of(quantized, images).values<float>());
    return sums.sqnr_db();
  }

  Tensor images = random.normal({16, 4, 8, 8});
};

TEST_F(Schemes, FewerDistinctWeightsThanCentroidsStayExact) {
  std::vector<float> values(60);
  for (size_t i = 0; i < values.size(); ++i) values[i] = i % 7 < 2 ? -0.3F : i % 3 == 0 ? 0 : 0.7F;
  EXPECT_EQ(round_trip(Tensor::of({12, 5}, values), codebook_of(2)).to_vector<float>(), values);
}

TEST_F(Schemes, ConstantTensorsAndZeroChannelsSurviveEveryGrid) {
  std::vector<LayerRecipe> recipes;
  for (const auto size : {Granularity::kTensor, Granularity::kChannel, Granularity::kGroup}) {
    for (const ActivationRecipe activations : {ActivationRecipe{}, kFloatActivations}) {
      recipes.push_back({{WeightForm::kCodebook, 3, size, 8}, activations});
      recipes.push_back({{WeightForm::kLinear, 3, size, 8, false}, activations});
      recipes.push_back({{WeightForm::kLinear, 3, size, 8, true}, activations});
    }
  }
  const Tensor with_zeros = scaled_along(random.normal({21, 2}), 1, {0, 1});
  for (const LayerRecipe& recipe : recipes) {
    for (const float value : {0.0F, -2.5F}) {
      const Tensor rounded = round_trip(Tensor::of({21, 2}, std::vector(42, value)), recipe);
      EXPECT_THAT(rounded.to_vector<float>(), testing::Each(testing::FloatNear(value, 1e-5F)));
    }
    if (recipe.weights.granularity == Granularity::kTensor) continue;
    const Tensor zeros = scaled_along(round_trip(with_zeros, recipe), 1, {1, 0});
    EXPECT_THAT(zeros.to_vector<float>(), testing::Each(testing::FloatNear(0, 1e-12F)));
  }
}

TEST_F(Schemes, GridsComeNearTheBestPossibleForNormalWeights) {
  const Tensor weights = random.normal({2048, 8});
  const auto sqnr_with = [&](const LayerRecipe& recipe) {
    ErrorSums sums;
    sums.add(weights.values<float>(), round_trip(weights, recipe).values<float>());
    return sums.sqnr_db();
  };
  // From the tables of Max (1960).
  EXPECT_NEAR(sqnr_with(codebook_of(1)), 4.40, 0.2);
  EXPECT_NEAR(sqnr_with(codebook_of(2)), 9.30, 0.2);
  EXPECT_NEAR(sqnr_with(codebook_of(4, {})), 20.22, 0.3);
  EXPECT_NEAR(sqnr_with({{.bits = 4}}), 19.38, 0.4);
}

TEST_F(Schemes, TheExpectedOutputErrorIsTheMeasuredOne) {
  const Graph graph = chain(1);
  const Calibration seen = calibrate(graph, uniform_recipe(graph, {}), *calibration, pool);
  WeightCache cache(seen, pool);
  const Layer layer = find_layers(seen.graph)[0];
  for (const int bits : {2, 4, 6}) {
    cache.prepare({{layer.output(), {codebook_of(bits)}}});
    const QuantizedWeights& weights = cache.weights(layer, codebook_of(bits));
    Recipe recipe = uniform_recipe(graph, codebook_of(bits));
    recipe.in_sequence = false;
    EXPECT_NEAR(-10 * std::log10(weights.output_error),
                sqnr_of(graph, apply_recipe(cache, recipe).graph), 0.5);
    EXPECT_EQ(weights.bytes, 16 * 36 * bits / 8 + 4 * (16 + (1 << bits)));
  }
}

TEST_F(Schemes, LayersFittedInSequenceMakeUpForEarlierOnes) {
  const Graph graph = chain(4);
  const Calibration seen = calibrate(graph, uniform_recipe(graph, {}), *calibration, pool);
  WeightCache cache(seen, pool);
  Recipe recipe = uniform_recipe(graph, codebook_of(2, {}));
  const double in_sequence = sqnr_of(graph, apply_recipe(cache, recipe).graph);
  recipe.in_sequence = false;
  EXPECT_GT(in_sequence, sqnr_of(graph, apply_recipe(cache, recipe).graph) + 0.3);
}

TEST_F(Schemes, OneCalibrationServesAMixOfAll) {
  const Graph graph = chain(7);
  const Calibration seen = calibrate(graph, uniform_recipe(graph, {}), *calibration, pool);
  const std::vector<LayerRecipe> ways = {{{}, {ActivationMode::kStatic, 16}},
                                         codebook_of(6, {ActivationMode::kStatic, 7}),
                                         {{.bits = 7, .affine = true}},
                                         {{}, {ActivationMode::kDynamic, 8}},
                                         kFloat16Layer,
                                         {{}, kFloatActivations}};
  Recipe recipe;
  const std::vector<Layer> layers = find_layers(graph);
  for (size_t i = 0; i < ways.size(); ++i) recipe.layers[layers[i].output()] = ways[i];
  WeightCache cache(seen, pool);
  const Graph mixed = parse_onnx(serialize_onnx(apply_recipe(cache, recipe).graph));

  EXPECT_GT(sqnr_of(graph, mixed), 28);
  std::vector<bool> integer;
  for (const StepInfo& step : Session(Model(mixed), pool).steps({&images, 1})) {
    if (step.macs > 0 && (integer.empty() || integer.back() != step.integer)) {
      integer.push_back(step.integer);
    }
  }
  EXPECT_THAT(integer, testing::ElementsAre(true, false));
}

TEST_F(Schemes, ALayerWithFewOfTheWeightsStaysAtEightBits) {
  const auto features = op("Flatten", {conv("x", 4, 4)});
  const Graph graph = simplify(build({op("MatMul", {features, constant(filters({256, 600}))})}));
  const Recipe recipe = pinned_recipe(graph, {.scheme = Scheme::kKMeans, .bits = 2}, true);
  EXPECT_EQ(recipe.layers.at(find_layers(graph)[0].output()).weights.bits, 8);
  EXPECT_EQ(recipe.layers.at(find_layers(graph)[1].output()).weights.bits, 2);
}

TEST_F(Schemes, TheFileDoesNotDependOnTheThreads) {
  const Graph graph = chain(3);
  options.scheme = Scheme::kKMeans;
  options.bits = 3;
  options.no_budget = true;
  ThreadPool alone(1);
  EXPECT_EQ(
      quantized(graph).bytes.model.to_vector<uint8_t>(),
      quantize(graph, 0, calibration, held_out, options, alone).bytes.model.to_vector<uint8_t>());
}

TEST_F(Schemes, AWalkHoldsWhatFitsAndCrossesShapesAndShortcuts) {
  const auto trunk = conv("x", 4, 4);
  const auto shape = op("Shape", {trunk});
  const auto branch = op("Reshape", {conv(relu(conv(trunk, 4, 32)), 32, 4), shape});
  const Graph graph = simplify(build({classifier(op("Add", {branch, trunk}), 4, 3)}));
  const auto many = samples(256);
  const Calibration seen = calibrate(graph, {}, *many, pool);
  const std::vector<Layer> layers = find_layers(seen.graph);
  LayerWalk walk(seen.graph, *many, pool, 300'000);

  EXPECT_LT(walk.observe(layers[2]).patches, 128 * 64);
  const InputMoments last = walk.observe(layers[3]);
  EXPECT_EQ(last.patches, 256);
  EXPECT_THAT(mean_patch(last),
              testing::Pointwise(testing::DoubleNear(1e-5),
                                 mean_patch(seen.moments.at(layers[3].output()))));
}

class SmallLayer : public Network {};

TEST_F(SmallLayer, KeepsEightBitsForItsWeightsAndItsInput) {
  const Graph graph = build({conv(conv("x", filters({2, 4, 1, 1}), filters({2})), 2, 512)});
  const Recipe recipe = pinned_recipe(graph, {.bits = 4, .act_bits = 4}, true);
  const LayerRecipe small = recipe.layers.at(graph.nodes[0].outputs[0]);
  const LayerRecipe large = recipe.layers.at(graph.nodes[1].outputs[0]);
  EXPECT_EQ(std::pair(small.weights.bits, small.activations.bits), std::pair(8, 8));
  EXPECT_EQ(std::pair(large.weights.bits, large.activations.bits), std::pair(4, 4));
}

}  // namespace
}  // namespace bitfold::test
