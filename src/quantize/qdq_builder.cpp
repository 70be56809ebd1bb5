#include "quantize/qdq_builder.h"

#include <algorithm>
#include <numeric>

#include "graph/own_format.h"
#include "passes/weight_nodes.h"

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

Graph QdqBuilder::finish() {
  NameMap<int> uses;
  for (Node& node : graph_.nodes) {
    while (!node.name.empty() && uses[node.name]++ > 0)
      node.name += fmt::format("_{}", uses[node.name]);
  }
  return std::move(graph_);
}

std::string QdqBuilder::narrowed_constant(const Tensor& value) {
  constexpr int64_t kFewestIndices = 64;
  if (value.dtype() != DType::kInt64 || value.size() < kFewestIndices) return constant(value);
  for (const DType narrow : {DType::kUint8, DType::kInt16, DType::kInt32}) {
    const Tensor stored = value.cast(narrow);
    if (stored_bytes(stored.cast(DType::kInt64)) != stored_bytes(value)) continue;
    return add_unnamed(
        {"Cast", {constant(stored)}, {}, {{"to", static_cast<int64_t>(DType::kInt64)}}});
  }
  return constant(value);
}

std::string QdqBuilder::add_unnamed(Node node) {
  node.outputs = {fresh_name()};
  return graph_.nodes.emplace_back(std::move(node)).outputs[0];
}

std::string QdqBuilder::quantize_and_dequantize(const std::string& value, QuantParams params,
                                                int bits) {
  const DType dtype = bits > 8 ? DType::kUint16 : DType::kUint8;
  const std::string scale = constant(Tensor::scalar(params.scale));
  const std::string zero_point = constant(Tensor::scalar(params.zero_point).cast(dtype));
  std::string codes = add_unnamed({"QuantizeLinear", {value, scale, zero_point}});
  if (bits < 8) {
    const Tensor highest = Tensor::scalar(unsigned_grid(bits).max).cast(dtype);
    codes = add_unnamed({"Clip", {codes, "", constant(highest)}});
  }
  return add_unnamed({"DequantizeLinear", {codes, scale, zero_point}});
}

std::string QdqBuilder::round_dynamically(const std::string& value, int64_t axes, int bits) {
  std::vector<int64_t> last(axes);
  std::iota(last.begin(), last.end(), -axes);
  const Tensor highest = Tensor::scalar(static_cast<float>(unsigned_grid(bits).max));
  return add_unnamed(
      {std::string(kDynamicRoundOp), {value, constant(Tensor::vector(last)), constant(highest)}});
}

std::string QdqBuilder::weights(const EncodedWeights& weights) {
  // ONNX Runtime's rewrite of int8 weights to uint8 needs each to have a zero point of its own.
  const auto add_node = [&](Node node) {
    if (node.op == "DequantizeLinear" && weights.table.dtype() == DType::kInt8 &&
        weights.group_size == 0) {
      node.inputs.resize(3);
      node.inputs[2] = fresh_name();
      const Shape& shape = graph_.constants.at(node.inputs[1]).shape();
      graph_.constants.emplace(node.inputs[2],
                               weights.zeros.value_or(Tensor::zeros(DType::kInt8, shape)));
    }
    return add_unnamed(std::move(node));
  };
  EncodedWeights written = weights;
  if (weights.group_size == 0) written.zeros.reset();
  return write_weights(written, {[&](const Tensor& value) { return constant(value); }, add_node});
}

std::string QdqBuilder::barrier(const std::string& weights) {
  const bool dequantized = !graph_.nodes.empty() && graph_.nodes.back().op == "DequantizeLinear" &&
                           graph_.nodes.back().outputs[0] == weights;
  return dequantized ? add_unnamed({"Sum", {weights}}) : weights;
}

std::string QdqBuilder::integer_bias(const std::vector<int32_t>& codes,
                                     const std::vector<float>& scales) {
  const bool shared = std::ranges::count(scales, scales[0]) == std::ssize(scales);
  const Tensor scale = shared ? Tensor::scalar(scales[0]) : Tensor::vector(scales);
  Node node{"DequantizeLinear", {constant(Tensor::vector(codes)), constant(scale)}};
  if (!shared) node.attributes["axis"] = int64_t{0};
  return add_unnamed(std::move(node));
}

}  // namespace bitfold
