// Operators that never run, because simplify() rewrites them into others.
#include "ops/rewritten.h"

#include <array>

#include "ops/einsum.h"
#include "ops/families.h"

namespace bitfold {
namespace {

std::vector<ValueType> infer_constant(const Site& site) {
  return {ValueType::of(value_of_constant(site.node))};
}

std::vector<ValueType> infer_dropout(const Site& site) {
  return {site.type(0), {DType::kBool, site.dims(0)}};
}

std::vector<ValueType> infer_batch_norm(const Site& site) {
  if (site.node.get<int64_t>("training_mode", 0) != 0) {
    bad_input("it is in training mode; export the model in evaluation mode");
  }
  const Dims& dims = site.dims(0);
  if (dims.size() < 2) bad_input("the input's shape {} has no channel axis", dims_text(dims));
  for (size_t i = 1; i <= 4; ++i) {
    const Dims& parameter = site.dims(i);
    if (parameter.size() != 1 || conflict(parameter[0], dims[1]) ||
        conflict(parameter[0], site.dims(1)[0])) {
      bad_input("'{}' has shape {}, but the input has {} channels", site.node.input(i),
                dims_text(parameter), dims[1].text());
    }
  }
  return {{site.dtype(0), dims}};
}

std::vector<ValueType> infer_like_first(const Site& site) {
  return {{site.dtype(0), site.dims(0)}};
}

/// The types follow once the node is spelled out in other operators.
template <size_t kOutputs = 1>
std::vector<ValueType> infer_later(const Site& /*site*/) {
  return std::vector<ValueType>(kOutputs);
}

/// Only the rank, which is all that the next Einsum needs in order to be spelled out.
std::vector<ValueType> infer_einsum(const Site& site) {
  std::vector<size_t> ranks;
  for (size_t i = 0; i < site.inputs.size(); ++i) ranks.push_back(site.dims(i).size());
  return {{site.dtype(0), Dims(equation_of(site.node, ranks).output.size())}};
}

std::vector<ValueType> infer_dynamic_codes(const Site& site) {
  return {{DType::kUint8, site.dims(0)}, {DType::kFloat32, Dims{}}, {DType::kUint8, Dims{}}};
}

/// The sizes follow once the node is spelled out.
std::vector<ValueType> infer_integer_sums(const Site& site) {
  const size_t least = std::min(site.dims(0).size(), site.dims(1).size());
  if (least < 2) return {{DType::kInt32}};
  return {{DType::kInt32, Dims(std::max(site.dims(0).size(), site.dims(1).size()))}};
}

}  // namespace

Tensor value_of_constant(const Node& node) {
  if (node.has("value")) return node.get<Tensor>("value");
  if (node.has("value_float")) return Tensor::scalar(node.get<float>("value_float"));
  if (node.has("value_int")) return Tensor::scalar(node.get<int64_t>("value_int"));
  if (node.has("value_floats")) return Tensor::vector(node.get<std::vector<float>>("value_floats"));
  if (node.has("value_ints")) return Tensor::vector(node.get<std::vector<int64_t>>("value_ints"));
  bad_input("it has no value of a supported kind: a dense tensor of numbers");
}

std::span<const Operator> rewritten_operators() {
  static constexpr std::array kOperators{
      Operator{"Constant", infer_constant, nullptr},
      Operator{"Dropout", infer_dropout, nullptr},
      Operator{"BatchNormalization", infer_batch_norm, nullptr},
      Operator{"Softsign", infer_like_first, nullptr},
      Operator{"Celu", infer_like_first, nullptr},
      Operator{"Mish", infer_like_first, nullptr},
      Operator{"Swish", infer_like_first, nullptr},
      Operator{"SwiGLU", infer_like_first, nullptr},
      Operator{"GeGLU", infer_like_first, nullptr},
      Operator{"ThresholdedRelu", infer_like_first, nullptr},
      Operator{"Shrink", infer_like_first, nullptr},
      Operator{"Hardmax", infer_like_first, nullptr},
      Operator{"LpNormalization", infer_like_first, nullptr},
      Operator{"MeanVarianceNormalization", infer_like_first, nullptr},
      Operator{"GroupNormalization", infer_like_first, nullptr},
      Operator{"LRN", infer_like_first, nullptr},
      Operator{"ReverseSequence", infer_like_first, nullptr},
      Operator{"inner.Gemm", infer_later, nullptr},
      Operator{"Einsum", infer_einsum, nullptr},
      Operator{"DynamicQuantizeLinear", infer_dynamic_codes, nullptr},
      Operator{"MatMulInteger", infer_integer_sums, nullptr},
      Operator{"ConvInteger", infer_integer_sums, nullptr},
      Operator{"Mean", infer_later, nullptr},
      Operator{"HannWindow", infer_later, nullptr},
      Operator{"HammingWindow", infer_later, nullptr},
      Operator{"BlackmanWindow", infer_later, nullptr},
      Operator{"STFT", infer_later, nullptr},
      Operator{"OneHot", infer_later, nullptr},
      Operator{"EyeLike", infer_later, nullptr},
      Operator{"Compress", infer_later, nullptr},
      Operator{"DepthToSpace", infer_later, nullptr},
      Operator{"SpaceToDepth", infer_later, nullptr},
      Operator{"QLinearConv", infer_later, nullptr},
      Operator{"QLinearMatMul", infer_later, nullptr},
      Operator{"com.microsoft.QGemm", infer_later, nullptr},
      Operator{"com.microsoft.QLinearAdd", infer_later, nullptr},
      Operator{"com.microsoft.QLinearMul", infer_later, nullptr},
      Operator{"com.microsoft.QLinearAveragePool", infer_later, nullptr},
      Operator{"com.microsoft.QLinearGlobalAveragePool", infer_later, nullptr},
      Operator{"com.microsoft.QLinearLeakyRelu", infer_later, nullptr},
      Operator{"com.microsoft.QLinearSigmoid", infer_later, nullptr},
      Operator{"com.microsoft.QLinearSoftmax", infer_later, nullptr},
      Operator{"com.microsoft.QLinearConcat", infer_later, nullptr},
      Operator{"ai.onnx.ml.Scaler", infer_later, nullptr},
      Operator{"ai.onnx.ml.Normalizer", infer_later, nullptr},
      Operator{"ai.onnx.ml.Binarizer", infer_later, nullptr},
      Operator{"ai.onnx.ml.Imputer", infer_later, nullptr},
      Operator{"ai.onnx.ml.ArrayFeatureExtractor", infer_later, nullptr},
      Operator{"ai.onnx.ml.OneHotEncoder", infer_later, nullptr},
      Operator{"ai.onnx.ml.LinearRegressor", infer_later, nullptr},
      Operator{"ai.onnx.ml.LinearClassifier", infer_later<2>, nullptr},
  };
  return kOperators;
}

}  // namespace bitfold
