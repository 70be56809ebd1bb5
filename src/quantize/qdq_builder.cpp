#include "quantize/qdq_builder.h"

#include <algorithm>

namespace bitfold {
namespace {

std::string_view stored_bytes(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.bytes())};
}

}  // namespace

QdqBuilder::QdqBuilder(const Graph& original)
    : graph_{.name = original.name,
             .inputs = original.inputs,
             .outputs = original.outputs,
             .metadata = original.metadata} {
  for (const Port& output : original.outputs) {
    if (const Tensor* value = original.constant(output.name)) {
      graph_.constants.emplace(output.name, *value);
    }
  }
}

bool QdqBuilder::is_port(std::string_view name) const {
  return std::ranges::count(graph_.inputs, name, &Port::name) > 0 ||
         std::ranges::count(graph_.outputs, name, &Port::name) > 0;
}

std::string QdqBuilder::fresh_name() {
  std::string name;
  while (name.empty() || is_port(name)) name = fmt::format("t{:x}", names_used_++);
  return name;
}

std::string QdqBuilder::name_for(const std::string& value) {
  return value.empty() || is_port(value) ? value : fresh_name();
}

std::string QdqBuilder::constant(const Tensor& value) {
  const size_t hash = std::hash<std::string_view>()(stored_bytes(value));
  for (auto [entry, end] = constants_.equal_range(hash); entry != end; ++entry) {
    const Tensor& stored = graph_.constants.at(entry->second);
    if (stored.dtype() == value.dtype() && stored.shape() == value.shape() &&
        stored_bytes(stored) == stored_bytes(value)) {
      return entry->second;
    }
  }
  std::string name = fresh_name();
  graph_.constants.emplace(name, value);
  constants_.emplace(hash, name);
  return name;
}

std::string QdqBuilder::quantize_and_dequantize(const std::string& value, QuantParams params) {
  const std::string scale = constant(Tensor::scalar(params.scale));
  const std::string zero_point = constant(Tensor::scalar(static_cast<uint8_t>(params.zero_point)));
  const std::string codes = fresh_name();
  std::string result = fresh_name();
  add({"QuantizeLinear", {value, scale, zero_point}, {codes}});
  add({"DequantizeLinear", {codes, scale, zero_point}, {result}});
  return result;
}

std::string QdqBuilder::dequantize(const Tensor& codes, const std::vector<float>& scales,
                                   int64_t axis) {
  const bool shared = std::ranges::count(scales, scales[0]) == std::ssize(scales);
  const Tensor scale = shared ? Tensor::scalar(scales[0]) : Tensor::vector(scales);
  Node node{"DequantizeLinear", {constant(codes), constant(scale)}, {fresh_name()}};
  if (!shared) node.attributes["axis"] = axis;
  // ONNX Runtime's rewrite of int8 weights to uint8 needs each to have a zero point of its own.
  if (codes.dtype() == DType::kInt8) {
    node.inputs.push_back(fresh_name());
    graph_.constants.emplace(node.inputs.back(), Tensor::zeros(DType::kInt8, scale.shape()));
  }
  add(node);
  return node.outputs[0];
}

}  // namespace bitfold
