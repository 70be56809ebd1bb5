#include "train/gradient.h"

#include <algorithm>

#include "ops/inference.h"

namespace bitfold {

Backward::Backward(Graph graph, std::span<const std::string> values)
    : graph_(std::move(graph)), names_(graph_), types_(infer_types(graph_)) {
  for (const std::string& value : values) wanted_[value] = true;
  for (const Node& node : graph_.nodes) {
    if (std::ranges::none_of(node.inputs, [&](const auto& input) { return wants(input); }))
      continue;
    for (const std::string& output : node.outputs) {
      if (!output.empty() && type(output).dtype == DType::kFloat32) wanted_[output] = true;
    }
  }
}

std::string Backward::gradient(const std::string& value) {
  return has_gradient(value) ? gradients_.at(value)
                             : constant(Tensor::zeros(DType::kFloat32, shape(value)));
}

void Backward::give(const std::string& value, std::string gradient) {
  if (!wants(value)) return;
  const Shape own = shape(value);
  const Shape given = shape(gradient);
  const int64_t extra = std::ssize(given) - std::ssize(own);
  Shape axes;
  for (int64_t axis = 0; axis < std::ssize(given); ++axis) {
    if (given[axis] != (axis < extra ? 1 : own[axis - extra])) axes.push_back(axis);
  }
  gradient = reshaped(summed(gradient, axes), own);
  if (has_gradient(value)) gradient = add("Add", {gradients_.at(value), gradient});
  gradients_[value] = std::move(gradient);
}

std::vector<std::string> Backward::add(Node node, size_t outputs) {
  node.outputs.resize(outputs);
  for (std::string& output : node.outputs) {
    output = names_.fresh_name(fmt::format("gradient{}", graph_.nodes.size()));
  }
  std::vector<ValueType> types = infer_node(node, operands_of(node, graph_, types_));
  for (size_t i = 0; i < outputs; ++i) types_[node.outputs[i]] = std::move(types[i]);
  return graph_.nodes.emplace_back(std::move(node)).outputs;
}

std::string Backward::add(std::string_view op, std::vector<std::string> inputs,
                          NameMap<Attribute> attributes) {
  return add({std::string(op), std::move(inputs), {}, std::move(attributes)}, 1)[0];
}

std::string Backward::constant(Tensor value) {
  std::string name = names_.fresh_name(fmt::format("fixed{}", graph_.constants.size()));
  types_[name] = ValueType::of(value);
  graph_.constants[name] = std::move(value);
  return name;
}

std::string Backward::reshaped(const std::string& value, const Shape& shape) {
  if (this->shape(value) == shape) return value;
  return add("Reshape", {value, constant(Tensor::vector(shape))});
}

std::string Backward::summed(const std::string& value, const Shape& axes) {
  return axes.empty() ? value : add("ReduceSum", {value, constant(Tensor::vector(axes))});
}

Graph add_gradients(Graph graph, const NameMap<std::string>& seeds,
                    std::span<const std::string> values) {
  const std::vector<Node> forward = graph.nodes;
  Backward backward(std::move(graph), values);
  for (const auto& [value, gradient] : seeds) backward.give(value, gradient);
  for (auto node = forward.rbegin(); node != forward.rend(); ++node) {
    const auto is_reached = [&](const std::string& value) { return backward.has_gradient(value); };
    if (std::ranges::none_of(node->outputs, is_reached)) continue;
    with_context(node->description(), [&] {
      const GradientRule rule = find_gradient_rule(*node);
      if (rule == nullptr) bad_input("Bitfold cannot train through this operator");
      rule(backward, *node);
    });
  }
  std::vector<Port> ports;
  for (const std::string& value : values) {
    ports.push_back({backward.gradient(value), backward.type(value)});
  }
  graph = std::move(backward).finish();
  graph.outputs.insert(graph.outputs.end(), ports.begin(), ports.end());
  return remove_unused(std::move(graph));
}

}  // namespace bitfold
