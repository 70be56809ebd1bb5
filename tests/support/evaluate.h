#pragma once

#include <string>
#include <vector>

#include "ops/inference.h"

namespace bitfold::test {

/// Runs a graph at kOpset node by node, as it is written, with no rewriting and no plan.
inline std::vector<Tensor> evaluate(Graph graph, const std::vector<Tensor>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) graph.constants[graph.inputs[i].name] = inputs[i];
  for (const Node& node : graph.nodes) {
    const std::vector<Operand> operands = operands_of(node, graph, {});
    const std::vector<Tensor> results = evaluate_node(node, operands, infer_node(node, operands));
    for (size_t i = 0; i < results.size(); ++i) graph.constants[node.outputs[i]] = results[i];
  }
  std::vector<Tensor> outputs;
  for (const Port& output : graph.outputs) outputs.push_back(graph.constants.at(output.name));
  return outputs;
}

}  // namespace bitfold::test
