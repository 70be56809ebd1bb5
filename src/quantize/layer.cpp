#include "quantize/layer.h"

#include <algorithm>
#include <cmath>

#include "graph/patch.h"
#include "ops/inference.h"

namespace bitfold {
namespace {

bool is_finite_float(const Tensor* tensor) {
  return tensor != nullptr && tensor->dtype() == DType::kFloat32 && tensor->size() > 0 &&
         std::ranges::all_of(tensor->values<float>(), [](float x) { return std::isfinite(x); });
}

Tensor transposed_matrix(const Tensor& matrix) {
  const Node transpose{"Transpose", {"x"}, {"y"}};
  const Operand operand{ValueType::of(matrix.dtype(), matrix.shape()), &matrix};
  return evaluate_node(transpose, {&operand, 1}, infer_node(transpose, {&operand, 1}))[0];
}

/// A scale for each of a narrow table's rows would take as much room as it saves.
std::optional<Layer> embedding_of(const Graph& graph, const Node& gather) {
  constexpr int64_t kNarrowest = 8;
  const Tensor* table = graph.constant(gather.input(0));
  if (!is_finite_float(table) || table->rank() != 2 || table->shape()[1] < kNarrowest ||
      gather.get<int64_t>("axis", 0) != 0) {
    return std::nullopt;
  }
  return Layer{.node = &gather,
               .weights = table,
               .outputs = table->shape()[0],
               .group_inputs = table->shape()[1]};
}

}  // namespace

Tensor Layer::matrix() const {
  return is_matmul() ? transposed_matrix(*weights) : weights->reshaped({outputs, depth()});
}

Matrix Layer::as_columns(const Tensor& values) const {
  return is_matmul() ? Matrix(values).copy()
                     : Matrix(values.reshaped({outputs, depth()})).transposed().copy();
}

Tensor Layer::from_columns(const Tensor& columns) const {
  return is_matmul() ? columns : transposed_matrix(columns).reshaped(weights->shape());
}

std::optional<Layer> layer_of(const Graph& graph, const Node& node) {
  if (node.op == "Gather" || node.op == kTableOp) return embedding_of(graph, node);
  if (node.op != "Conv" && node.op != "Gemm" && node.op != "MatMul" && !is_recurrence(node))
    return std::nullopt;
  Layer layer{.node = &node, .weights = graph.constant(node.input(1))};
  if (!is_finite_float(layer.weights)) return std::nullopt;
  const Shape& shape = layer.weights->shape();
  if (node.op == "Conv" ? shape.size() < 3 : shape.size() != 2) return std::nullopt;
  if (node.op == "Gemm" && node.get<int64_t>("transB", 0) == 0) return std::nullopt;

  layer.outputs = shape[layer.is_matmul() ? 1 : 0];
  layer.group_inputs = shape[layer.is_matmul() ? 0 : 1];
  layer.taps = element_count(std::span(shape).subspan(2));
  layer.groups = node.op == "Conv" ? node.get<int64_t>("group", 1) : 1;
  const Tensor* bias = graph.constant(node.input(2));
  if (is_finite_float(bias) && bias->shape() == Shape{layer.outputs}) layer.bias = bias;
  return layer;
}

bool shares_weights(const Graph& graph, const Layer& layer) {
  const auto reads_weights = [&](const Node& node) {
    return std::ranges::count(node.inputs, layer.node->inputs[layer.weights_input()]) > 0;
  };
  return std::ranges::count_if(graph.nodes, reads_weights) > 1;
}

bool feeds_recurrence(const Graph& graph, const Layer& layer) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return is_recurrence(node) && node.inputs[kRecurrenceGates] == layer.output();
  });
}

void set_constant_input(Graph& graph, Node& node, size_t input, Tensor value) {
  node.inputs.resize(std::max(node.inputs.size(), input + 1));
  std::string& name = node.inputs[input];
  int64_t uses = std::ranges::count(graph.outputs, name, &Port::name);
  for (const Node& other : graph.nodes) uses += std::ranges::count(other.inputs, name);
  if (graph.constant(name) == nullptr || uses > 1) name = Patch(graph).fresh_name(node.outputs[0]);
  graph.constants[name] = std::move(value);
}

LayerParameters parameters_of(const Layer& layer) {
  return {layer.columns(), layer.bias != nullptr ? layer.bias->to_vector<float>()
                                                 : std::vector<float>(layer.outputs)};
}

void set_parameters(Graph& graph, Node& node, const Layer& layer,
                    const LayerParameters& parameters) {
  const Tensor columns = Tensor::view(DType::kFloat32, {layer.depth(), layer.outputs},
                                      parameters.columns.values().data());
  const Tensor bias = Tensor::vector(parameters.bias);
  if (!is_finite_float(&columns) || !is_finite_float(&bias)) {
    bad_input("fitting {} gave weights that are not finite; check the data's preprocessing",
              node.description());
  }
  if (layer.takes_bias()) set_constant_input(graph, node, 2, bias);
  set_constant_input(graph, node, 1, layer.from_columns(columns).copy());
}

std::vector<Layer> find_layers(const Graph& graph) {
  std::vector<Layer> layers;
  for (const Node& node : graph.nodes) {
    if (const std::optional<Layer> layer = layer_of(graph, node)) layers.push_back(*layer);
  }
  return layers;
}

}  // namespace bitfold
