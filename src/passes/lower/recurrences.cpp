#include "graph/own_format.h"
#include "ops/recurrence.h"
#include "passes/lower/integer_weights.h"
#include "passes/lower/passes.h"
#include "passes/weight_nodes.h"

namespace bitfold {

Graph lower_recurrences(Graph graph) {
  const Links links(graph);
  Patch patch(graph);
  for (const Node& node : graph.nodes) {
    if (!is_recurrence(node)) continue;
    Node lowered{std::string(kRecurrenceOp),
                 {node.inputs[0], node.inputs[1]},
                 node.outputs,
                 node.attributes,
                 node.label()};
    std::erase_if(lowered.attributes, [](const auto& entry) {
      return entry.first == "integer" || entry.first.starts_with("weight_");
    });
    lowered.attributes["gates"] = gate_count(node.op);
    const std::optional<EncodedWeights> weights = read_weights(graph, links, node.inputs[1], 0);
    if (weights && weights->bits < 32) {
      attach_weights(*weights, lowered, patch);
      const Node* product = links.producer(node.inputs[kRecurrenceGates], "MatMul");
      if (product != nullptr && links.producer(product->inputs[0], kDynamicRoundOp) != nullptr &&
          integer_layer_bias(graph, links, lowered, *weights, std::nullopt)) {
        lowered.attributes["integer"] = int64_t{1};
      }
    }
    lowered.inputs.resize(kLayerInputs);
    for (size_t i = kRecurrenceBias; i <= kRecurrencePeepholes; ++i)
      lowered.inputs.push_back(node.input(i));
    patch.replace(node, std::move(lowered));
  }
  return patch.empty() ? std::move(graph) : patch.apply();
}

}  // namespace bitfold
