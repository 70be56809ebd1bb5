// The operators of ai.onnx.ml that work on plain tensors, as scikit-learn's exporter writes them.
#include <array>
#include <cmath>

#include "passes/decompose/formula.h"

namespace bitfold {
namespace {

std::string features(Formula& f) {
  return f.cast(f.input(0), DType::kFloat32);
}

std::string floats_attribute(Formula& f, std::string_view name, float fallback) {
  return f.constant(Tensor::vector(f.node.get<std::vector<float>>(name, {fallback})));
}

std::string spell_scaler(Formula& f) {
  return f("Mul", {f("Sub", {features(f), floats_attribute(f, "offset", 0)}),
                   floats_attribute(f, "scale", 1)});
}

std::string spell_normalizer(Formula& f) {
  const auto kind = f.node.get<std::string>("norm", "MAX");
  if (kind != "MAX" && kind != "L1" && kind != "L2")
    bad_input("norm '{}' is not MAX, L1 or L2", kind);
  const std::string x = features(f);
  const std::string norm = f(kind == "MAX"  ? "ReduceMax"
                             : kind == "L1" ? "ReduceL1"
                                            : "ReduceL2",
                             {x, f.list({-1})});
  return f("Div", {x, f("Where", {f("Equal", {norm, f.number(0)}), f.number(1), norm})});
}

std::string spell_binarizer(Formula& f) {
  return f("CastLike", {f("Greater", {features(f), f.attribute("threshold", 0)}), f.input(0)});
}

std::string spell_imputer(Formula& f) {
  const std::string& x = f.input(0);
  if (f.node.has("imputed_value_int64s")) {
    return f("Where", {f("Equal", {x, f.integer(f.node.get<int64_t>("replaced_value_int64", 0))}),
                       f.list(f.node.get<std::vector<int64_t>>("imputed_value_int64s")), x});
  }
  const auto missing = f.node.get<float>("replaced_value_float", 0);
  return f("Where", {std::isnan(missing) ? f("IsNaN", {x}) : f("Equal", {x, f.number(missing)}),
                     floats_attribute(f, "imputed_value_floats", 0), x});
}

std::string spell_feature_extractor(Formula& f) {
  const std::string x = f.rank(0) == 1 ? f.reshape(f.input(0), {1, -1}) : f.input(0);
  return f("Gather", {x, f.reshape(f.input(1), {-1})}, {{"axis", -1}});
}

std::string spell_one_hot_encoder(Formula& f) {
  if (!f.node.has("cats_int64s")) bad_input("its categories must be integers, not strings");
  const std::string x = f("Unsqueeze", {f.cast(f.input(0), DType::kInt64), f.list({-1})});
  return f.cast(f("Equal", {x, f.list(f.node.get<std::vector<int64_t>>("cats_int64s"))}),
                DType::kFloat32);
}

std::string linear_scores(Formula& f, int64_t targets) {
  const std::string x = f("Flatten", {features(f)}, {{"axis", -1}});
  const std::string weights = f.reshape(
      f.constant(Tensor::vector(f.node.get<std::vector<float>>("coefficients"))), {targets, -1});
  return f("Gemm", {x, weights, floats_attribute(f, "intercepts", 0)}, {{"transB", 1}});
}

std::string transformed_scores(Formula& f, const std::string& scores) {
  const auto transform = f.node.get<std::string>("post_transform", "NONE");
  if (transform == "NONE") return scores;
  if (transform == "SOFTMAX") return f("Softmax", {scores});
  if (transform == "LOGISTIC") return f("Sigmoid", {scores});
  bad_input("post_transform '{}' is not NONE, SOFTMAX or LOGISTIC", transform);
}

std::string spell_linear_regressor(Formula& f) {
  return transformed_scores(f, linear_scores(f, f.node.get<int64_t>("targets", 1)));
}

std::string spell_linear_classifier(Formula& f) {
  if (!f.node.has("classlabels_ints")) bad_input("its class labels must be integers, not strings");
  const auto& labels = f.node.get<std::vector<int64_t>>("classlabels_ints");
  const size_t rows = f.node.has("intercepts") ? f.node.get<std::vector<float>>("intercepts").size()
                                               : labels.size();
  if (rows != labels.size())
    bad_input("it has {} classes, but weights for {}", labels.size(), rows);
  const std::string scores = linear_scores(f, std::ssize(labels));
  f.give(1, transformed_scores(f, scores));
  return f("Gather", {f.list(labels), f("ArgMax", {scores}, {{"axis", 1}, {"keepdims", 0}})});
}

}  // namespace

std::span<const Decomposition> tabular_formulas() {
  static constexpr auto kFormulas = std::to_array<Decomposition>({
      {"ai.onnx.ml.Scaler", spell_scaler},
      {"ai.onnx.ml.Normalizer", spell_normalizer},
      {"ai.onnx.ml.Binarizer", spell_binarizer},
      {"ai.onnx.ml.Imputer", spell_imputer},
      {"ai.onnx.ml.ArrayFeatureExtractor", spell_feature_extractor},
      {"ai.onnx.ml.OneHotEncoder", spell_one_hot_encoder},
      {"ai.onnx.ml.LinearRegressor", spell_linear_regressor},
      {"ai.onnx.ml.LinearClassifier", spell_linear_classifier},
  });
  return kFormulas;
}

}  // namespace bitfold
