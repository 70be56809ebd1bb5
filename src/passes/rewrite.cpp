#include "passes/rewrite.h"

#include <algorithm>

#include "ops/inference.h"

namespace bitfold {

bool Rewrite::apply_to_all(Rule rule) {
  for (const Node& node : graph.nodes) {
    try {
      rule(*this, node);
    } catch (const Error&) {
      // Describing every node in advance would cost more than most rules do.
      with_context(node.description(), [] { throw; });
    }
  }
  return !patch.empty();
}

ValueType Rewrite::type(std::string_view value) const {
  if (const Tensor* constant = graph.constant(value)) return ValueType::of(*constant);
  const auto found = types_.find(value);
  return found == types_.end() ? ValueType() : found->second;
}

std::vector<Operand> Rewrite::operands(const Node& node) const {
  return operands_of(node, graph, types_);
}

const Tensor* Rewrite::float_constant(std::string_view value) const {
  const Tensor* constant = graph.constant(value);
  return constant != nullptr && constant->dtype() == DType::kFloat32 ? constant : nullptr;
}

std::string Rewrite::add(std::string op, std::string_view stem, std::vector<std::string> inputs,
                         NameMap<Attribute> attributes) {
  std::string output = patch.fresh_name(stem);
  patch.add({std::move(op), std::move(inputs), {output}, std::move(attributes)});
  return output;
}

void Rewrite::replace(const Node& node, std::string op, std::vector<std::string> inputs,
                      NameMap<Attribute> attributes) {
  patch.replace(
      node,
      {std::move(op), std::move(inputs), {node.outputs[0]}, std::move(attributes), node.name});
}

void Rewrite::set_constant_input(Node& edited, size_t index, Tensor value) {
  if (edited.inputs.size() <= index) edited.inputs.resize(index + 1);
  std::string& input = edited.inputs[index];
  if (graph.constant(input) != nullptr && links.sole_consumer(input) != nullptr) {
    patch.replace_constant(input, std::move(value));
  } else {
    const std::string stem = input.empty() ? fmt::format("{}_in{}", edited.label(), index) : input;
    input = patch.add_constant(stem, std::move(value));
  }
}

bool lists_only(const Node& node, std::string_view attribute, int64_t value) {
  const auto values = node.get<std::vector<int64_t>>(attribute, {});
  return std::count(values.begin(), values.end(), value) == std::ssize(values);
}

Tensor compute(std::string op, const std::vector<Tensor>& inputs, NameMap<Attribute> attributes) {
  const Node node{std::move(op),
                  std::vector<std::string>(inputs.size(), "constant"),
                  {"constant"},
                  std::move(attributes)};
  std::vector<Operand> operands;
  operands.reserve(inputs.size());
  for (const Tensor& input : inputs) operands.push_back({ValueType::of(input), &input});
  return evaluate_node(node, operands, infer_node(node, operands))[0];
}

}  // namespace bitfold
