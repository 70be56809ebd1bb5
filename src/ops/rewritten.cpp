// Operators that never run, because simplify() rewrites them into others.
#include "ops/rewritten.h"

#include <array>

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
  };
  return kOperators;
}

}  // namespace bitfold
