#include "passes/activations.h"

namespace bitfold {

const Node* swish_gate(const Links& links, const Node& node) {
  if (node.op != "Mul" || node.inputs.size() != 2) return nullptr;
  for (const size_t side : {0, 1}) {
    const Node* gate = links.producer(node.inputs[side], "Sigmoid");
    if (gate != nullptr && gate->input(0) == node.inputs[1 - side] &&
        links.sole_consumer(node.inputs[side]) != nullptr) {
      return gate;
    }
  }
  return nullptr;
}

}  // namespace bitfold
