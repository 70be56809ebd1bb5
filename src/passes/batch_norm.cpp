#include "passes/rules.h"

namespace bitfold {

void decompose_batch_norm(Rewrite& rewrite, const Node& node) {
  if (node.op != "BatchNormalization") return;
  if (node.get<int64_t>("training_mode", 0) != 0 || node.outputs.size() > 1) {
    bad_input("it is in training mode; export the model in evaluation mode");
  }
  const std::string& x = node.input(0);
  const std::string& y = node.outputs[0];
  const ValueType type = rewrite.type(x);
  if (type.dims && type.dims->size() < 2) bad_input("its input has no channel axis");
  const auto step = [&](std::string op, std::vector<std::string> inputs) {
    return rewrite.add(std::move(op), y + "_step", std::move(inputs));
  };
  const auto cast = [&](const std::string& value, std::string_view role, DType to) {
    return rewrite.add("Cast", fmt::format("{}_{}", y, role), {value},
                       {{"to", static_cast<int64_t>(to)}});
  };
  const auto list = [&](const Shape& sizes) {
    return rewrite.patch.add_constant(y + "_sizes", Tensor::vector(sizes));
  };

  // y = x * factor + offset. The parameters may be of other types than x, and of each other.
  const auto parameter = [&](size_t index) {
    return cast(node.input(index), "float", DType::kFloat32);
  };
  const std::string epsilon =
      rewrite.patch.add_constant(y + "_epsilon", Tensor::scalar(node.get<float>("epsilon", 1e-5F)));
  const std::string factor =
      step("Div", {parameter(1), step("Sqrt", {step("Add", {parameter(4), epsilon})})});
  const std::string offset = step("Sub", {parameter(2), step("Mul", {parameter(3), factor})});

  // If the rank of x is unknown, its spatial axes are taken as one.
  Shape per_channel(type.dims ? type.dims->size() - 1 : 2, 1);
  per_channel[0] = -1;
  const auto along_channels = [&](const std::string& vector, std::string_view role) {
    return cast(step("Reshape", {vector, list(per_channel)}), role,
                type.dtype == DType::kUndefined ? DType::kFloat32 : type.dtype);
  };
  const std::string input = type.dims ? x : step("Reshape", {x, list({0, 0, -1})});
  std::vector<std::string> terms{
      rewrite.add("Mul", y + "_scaled", {input, along_channels(factor, "factor")}),
      along_channels(offset, "offset")};
  if (type.dims) {
    rewrite.replace(node, "Add", std::move(terms));
  } else {
    rewrite.replace(node, "Reshape", {step("Add", std::move(terms)), step("Shape", {x})});
  }
}

}  // namespace bitfold
