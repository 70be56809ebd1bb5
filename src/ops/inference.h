#pragma once

#include <span>
#include <vector>

#include "ops/operator.h"

namespace bitfold {

/// The type of each of the node's outputs, as far as it follows from what is known of the inputs.
/// Errors name the node.
std::vector<ValueType> infer_node(const Node& node, std::span<const Operand> inputs);

/// Calls `action`, which looks at one node. A branch may hold nodes that are malformed for inputs
/// that never take it, so the faults of a `conditional` node wait until it has to run.
template <class Action>
void unless_unreached(bool conditional, const Action& action) {
  try {
    action();
  } catch (const Error&) {
    if (!conditional) throw;
  }
}

/// What is known of a node's inputs, from the types found so far and the graph's constants.
std::vector<Operand> operands_of(const Node& node, const Graph& graph,
                                 const NameMap<ValueType>& types);

/// The type of every value, from those of the graph's inputs. With `name_sizes`, each unknown size
/// gets a symbol, by which it can be followed through the graph.
NameMap<ValueType> infer_types(const Graph& graph, bool name_sizes = false);

/// The same, for inputs of just these types and shapes.
NameMap<ValueType> infer_types(Graph graph, std::span<const Tensor> inputs);

/// The tensor that a type spells out: one whose `elements` are all numbers.
std::optional<Tensor> constant_from_type(const ValueType& type);

/// Rejects an operator that passes/ should have rewritten into others, but could not.
Step bind_step(const Operator& op, const Binding& binding);

/// Runs one node on constants, on the calling thread. `outputs` is what infer_node() gave.
std::vector<Tensor> evaluate_node(const Node& node, std::span<const Operand> inputs,
                                  std::span<const ValueType> outputs);

}  // namespace bitfold
