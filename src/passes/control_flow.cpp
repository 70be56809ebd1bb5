#include <algorithm>

#include "graph/inner_form.h"
#include "ops/control_flow.h"
#include "passes/rules.h"

namespace bitfold {

void take_known_branch(Rewrite& rewrite, const Node& node) {
  const Tensor* condition = node.op == kIfOp ? rewrite.graph.constant(node.inputs[0]) : nullptr;
  if (condition == nullptr) return;
  const size_t first = 1 + (truth_of(*condition) ? 0 : node.outputs.size());
  rewrite.patch.remove(node);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    rewrite.patch.redirect(node.outputs[i], node.inputs[first + i]);
  }
}

void pin_image_rank(Rewrite& rewrite, const Node& node) {
  const bool takes_image = node.op.starts_with("Conv") || node.op.ends_with("Pool");
  if (!takes_image || rewrite.type(node.input(0)).dims) return;
  const std::optional<Dims> dims = rewrite.type(node.outputs[0]).dims;
  if (!dims) return;
  const std::string same =
      rewrite.patch.add_constant("same_sizes", Tensor::vector(Shape(dims->size(), 0)));
  Node pinned = node;
  pinned.inputs[0] = rewrite.add("Reshape", node.inputs[0], {node.inputs[0], same});
  rewrite.patch.replace(node, std::move(pinned));
}

}  // namespace bitfold
