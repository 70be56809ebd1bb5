// AWQ and SmoothQuant, on inputs in which a few channels are far louder than the rest.
#include "passes/simplify.h"
#include "quantize/apply.h"
#include "quantize/network.h"

namespace bitfold::test {
namespace {

enum class Kind { kConv, kGemm, kMatMul, kAfterNorm, kBesideResidual };

class Scaling : public Network, public testing::WithParamInterface<Kind> {
 protected:
  static constexpr int64_t kWidth = 64;

  static std::vector<float> every_sixteenth(float factor) {
    std::vector<float> factors(kWidth, 1);
    for (int64_t i = 0; i < kWidth; i += 16) factors[i] = factor;
    return factors;
  }

  std::string matmul(const std::string& rows, const Tensor& weights) {
    return op("MatMul", {rows, op("Transpose", {constant(weights)})});
  }

  /// Its last layer reads channels that are `loud` times the others, by weights times `weight`.
  Graph network(float loud, float weight) {
    const auto writer = [&](const Shape& shape) {
      return scaled_along(filters(shape), 0, every_sixteenth(loud));
    };
    const auto reader = [&](const Shape& shape) {
      return scaled_along(filters(shape), 1, every_sixteenth(weight));
    };
    if (GetParam() == Kind::kConv) {
      const auto hidden = relu(conv("x", writer({kWidth, 4, 3, 3}), random.normal({kWidth}, 0.1F)));
      return build({conv(hidden, reader({16, kWidth, 1, 1}), random.normal({16}, 0.1F))});
    }
    if (GetParam() == Kind::kGemm) {
      const auto hidden = relu(matmul(op("Flatten", {"x"}), writer({kWidth, 256})));
      return build({matmul(hidden, reader({32, kWidth}))});
    }
    const auto tokens = op("Reshape", {"x", ints({0, 4, kWidth})});
    const auto source = GetParam() == Kind::kMatMul
                            ? matmul(tokens, writer({kWidth, kWidth}))
                            : op("Mul", {tokens, constant(Tensor::vector(every_sixteenth(loud)))});
    const auto hidden = op("Add", {source, constant(random.normal({kWidth}, 0.1F))});
    const auto result = matmul(hidden, reader({kWidth, kWidth}));
    if (GetParam() != Kind::kBesideResidual) return build({result});
    return build({op("Add", {result, op("Tanh", {hidden})})});
  }

  /// The SQNR with the last layer quantized as `wanted`, and channels scaled to suit `scaled_for`.
  double sqnr_with(const Graph& model, const LayerRecipe& wanted, const LayerRecipe& scaled_for) {
    const Graph graph = simplify(model);
    const std::string last = find_layers(graph).back().output();
    const Recipe recipe{.layers = {{last, wanted}}};
    Calibration scaled = calibrate(graph, {.layers = {{last, scaled_for}}}, *many, pool);
    EXPECT_GT(sqnr_db(output_of(scaled.graph, x), output_of(graph, x)), 100);
    const size_t muls = scaled.graph.nodes.size() - graph.nodes.size();
    EXPECT_LE(muls, GetParam() == Kind::kBesideResidual ? 1 : 0);
    WeightCache cache(scaled, pool);
    return sqnr_db(output_of(apply_recipe(cache, recipe).graph, x), output_of(graph, x));
  }

  std::shared_ptr<const Dataset> many = samples(256);
  Tensor x = random.normal({64, 4, 8, 8});
};

const LayerRecipe kUnscaled{{.rounding = Rounding::kNearest}, kFloatActivations};

TEST_P(Scaling, AwqLowersTheErrorOfGridsAndCodebooks) {
  const Graph model = network(30, 0.2F);
  for (const WeightRecipe& weights :
       {WeightRecipe{.bits = 4}, WeightRecipe{.form = WeightForm::kCodebook, .bits = 3},
        WeightRecipe{.bits = 3, .granularity = Granularity::kGroup, .group_size = 32}}) {
    const auto sqnr_of = [&](Rounding rounding, bool scaled = true) {
      LayerRecipe recipe{weights, kFloatActivations};
      recipe.weights.rounding = rounding;
      return sqnr_with(model, recipe, scaled ? recipe : kUnscaled);
    };
    EXPECT_GT(sqnr_of(Rounding::kAwq), sqnr_of(Rounding::kNearest) + 3);
    EXPECT_GT(sqnr_of(Rounding::kAwqGptq), sqnr_of(Rounding::kGptq, false) + 3);
    EXPECT_GT(sqnr_of(Rounding::kGptq), sqnr_of(Rounding::kGptq, false) + 3);
  }
}

TEST_P(Scaling, SmoothQuantLowersTheErrorOfDynamicActivations) {
  const Graph model = network(100, 0.05F);
  const LayerRecipe dynamic{.activations = {ActivationMode::kDynamic}};
  EXPECT_GT(sqnr_with(model, dynamic, dynamic), sqnr_with(model, dynamic, kUnscaled) + 6);
}

TEST_P(Scaling, SmoothQuantKeepsTheQuietChannelsOfStaticActivations) {
  // Unscaled, a step of the grid is about as large as they are, which leaves under 15 dB.
  EXPECT_GT(sqnr_with(network(100, 0.02F), {}, {}), 24);
}

INSTANTIATE_TEST_SUITE_P(Layers, Scaling,
                         testing::Values(Kind::kConv, Kind::kGemm, Kind::kMatMul, Kind::kAfterNorm,
                                         Kind::kBesideResidual));

}  // namespace
}  // namespace bitfold::test
