#include "graph/patch.h"
#include "passes/activations.h"
#include "passes/lower/passes.h"

namespace bitfold {

Graph fuse_swish(Graph graph) {
  const Links links(graph);
  Patch patch(graph);
  for (const Node& node : graph.nodes) {
    if (const Node* gate = swish_gate(links, node)) {
      patch.replace(node, {"bitfold.Swish", gate->inputs, node.outputs, {}, node.name});
    }
  }
  return patch.empty() ? std::move(graph) : patch.apply();
}

}  // namespace bitfold
