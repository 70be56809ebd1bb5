#include <algorithm>

#include "graph/inner_form.h"
#include "graph/own_format.h"
#include "graph/scopes.h"
#include "ops/inference.h"
#include "ops/registry.h"
#include "ops/rewritten.h"
#include "passes/rules.h"

namespace bitfold {
namespace {

/// A few bytes of model must not cost gigabytes to load.
bool would_bloat(std::span<const Operand> inputs, std::span<const ValueType> outputs) {
  constexpr int64_t kAlwaysFine = int64_t{256} << 20;
  constexpr int64_t kWidestCast = 16;
  int64_t before = 0;
  int64_t after = 0;
  for (const Operand& input : inputs) before += input.constant ? input.constant->bytes() : 0;
  for (const ValueType& output : outputs) after += byte_count(output.dtype, output.shape());
  return after > std::max(kAlwaysFine, before * kWidestCast);
}

/// Whether folding the node would undo a model's compression.
bool unpacks_weights(const Graph& graph, const Node& node) {
  return node.op == "DequantizeLinear" || node.op == kTableOp || node.op.starts_with(kDecodeOp) ||
         (node.op == "Cast" && node.get<int64_t>("to") != static_cast<int64_t>(DType::kInt64) &&
          graph.constant(node.inputs[0]) != nullptr && graph.metadata.contains(kFormatKey));
}

/// The values of the node's outputs; none if the node has to stay.
std::vector<Tensor> known_results(const Node& node, std::span<const Operand> inputs,
                                  std::span<const ValueType> outputs, Allowance& allowance) {
  if (node.op == "Constant" && outputs.size() == 1) return {value_of_constant(node)};
  if (node.op == "Identity") return {};  // Folding it would store a weight twice.
  if (outputs.size() == 1) {
    if (std::optional<Tensor> spelled_out = constant_from_type(outputs[0])) return {*spelled_out};
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!node.inputs[i].empty() && inputs[i].constant == nullptr) return {};
  }
  if (find_operator(node.op)->bind == nullptr ||
      !std::all_of(outputs.begin(), outputs.end(), std::mem_fn(&ValueType::is_concrete)) ||
      would_bloat(inputs, outputs)) {
    return {};
  }
  allowance.spend(node, outputs);
  return evaluate_node(node, inputs, outputs);
}

/// Refuses at once a graph whose many small results are bound to exhaust the allowance.
void check_first_results(const Graph& graph, const std::vector<bool>& conditional,
                         Allowance allowance) {
  const auto is_stored = [&](const std::string& name) { return graph.constant(name) != nullptr; };
  for (const Node& node : graph.nodes) {
    if (conditional[&node - graph.nodes.data()] || node.inputs.empty() || node.op == "Identity" ||
        !std::ranges::all_of(node.inputs, is_stored) || unpacks_weights(graph, node)) {
      continue;
    }
    allowance.spend(node, infer_node(node, operands_of(node, graph, {})));
  }
}

}  // namespace

TypedGraph fold_constants(Graph graph, Allowance allowance) {
  allowance.restart(graph);
  NameMap<ValueType> types;
  for (const Port& input : graph.inputs)
    types[input.name] = with_named_sizes(input.type, input.name);
  const std::vector<bool> conditional = conditional_nodes(graph);
  check_first_results(graph, conditional, allowance);
  std::vector<Node> remaining;
  for (Node& node : graph.nodes) {
    const std::vector<Operand> inputs = operands_of(node, graph, types);
    std::vector<ValueType> outputs(node.outputs.size());
    std::vector<Tensor> results;
    unless_unreached(conditional[&node - graph.nodes.data()], [&] {
      outputs = infer_node(node, inputs);
      if (!unpacks_weights(graph, node)) results = known_results(node, inputs, outputs, allowance);
    });
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string& name = node.outputs[i];
      if (name.empty()) continue;
      if (results.empty()) {
        types[name] = with_named_sizes(std::move(outputs[i]), name);
      } else {
        graph.constants[name] = std::move(results[i]);
      }
    }
    if (results.empty()) remaining.push_back(std::move(node));
  }
  const bool has_folded = remaining.size() != graph.nodes.size();
  graph.nodes = std::move(remaining);
  allowance.check_sharing(graph);
  return {has_folded ? remove_unused(std::move(graph)) : std::move(graph), std::move(types)};
}

TypedGraph fold_constants(Graph graph) {
  const Allowance allowance(constant_bytes(graph));
  return fold_constants(std::move(graph), allowance);
}

}  // namespace bitfold
