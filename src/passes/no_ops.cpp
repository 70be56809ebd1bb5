#include "passes/rules.h"

namespace bitfold {
namespace {

/// An output cannot be another name for an input, a constant or another output.
bool is_needed_copy(const Rewrite& rewrite, const Node& identity) {
  const std::string& source = identity.input(0);
  return rewrite.links.is_output(identity.outputs[0]) &&
         rewrite.links.consumers(identity.outputs[0]).empty() &&
         (rewrite.links.producer(source) == nullptr || rewrite.links.is_output(source));
}

bool takes_single_steps(const Rewrite& rewrite, const Node& slice) {
  const Tensor* steps = rewrite.graph.constant(slice.input(4));
  return slice.input(4).empty() ||
         (steps != nullptr && steps->to_vector<int64_t>() == Shape(steps->size(), 1));
}

bool hands_on_input(const Rewrite& rewrite, const Node& node) {
  const std::string_view op = node.op;
  if (op == "Identity") return !is_needed_copy(rewrite, node);
  if (op == "Sum") return node.inputs.size() == 1;
  if (op == "Cast") {
    const DType from = rewrite.type(node.input(0)).dtype;
    return from != DType::kUndefined && static_cast<int64_t>(from) == node.get<int64_t>("to");
  }
  // An adaptive pool is exported like this when the map already has the size that it asks for.
  const bool is_unit_pool = op == "AveragePool" && lists_only(node, "kernel_shape", 1) &&
                            lists_only(node, "strides", 1) && lists_only(node, "pads", 0);
  const bool only_resizes = op == "Reshape" || op == "Flatten" || op == "Expand" || op == "Tile" ||
                            (op == "Slice" && takes_single_steps(rewrite, node));
  if (!is_unit_pool && !only_resizes) return false;
  const std::optional<Dims> dims = rewrite.type(node.input(0)).dims;
  return dims && dims == rewrite.type(node.outputs[0]).dims;
}

/// Outside training nothing is dropped, so the mask is true everywhere.
void settle_dropout(Rewrite& rewrite, const Node& node) {
  if (!node.input(2).empty()) {
    const Tensor* training = rewrite.graph.constant(node.input(2));
    if (training == nullptr || training->to_vector<int64_t>() != std::vector<int64_t>{0}) {
      bad_input("it may be in training mode; export the model in evaluation mode");
    }
  }
  if (node.outputs.size() < 2) return;
  const std::string shape = rewrite.add("Shape", node.outputs[1] + "_shape", {node.input(0)});
  rewrite.patch.add({"ConstantOfShape",
                     {shape},
                     {node.outputs[1]},
                     {{"value", Tensor::scalar(true).reshaped({1})}}});
}

}  // namespace

void remove_no_op(Rewrite& rewrite, const Node& node) {
  if (node.op == "Pad" && !node.input(2).empty() &&
      node.get<std::string>("mode", "constant") != "constant") {
    Node pad = node;  // Without the value that it does not use.
    pad.inputs[2].clear();
    while (pad.inputs.back().empty()) pad.inputs.pop_back();
    return rewrite.patch.replace(node, std::move(pad));
  }
  if (node.op == "Dropout") {
    // Its mode is not a constant until the Identity that may bring it has gone.
    if (rewrite.links.producer(node.input(2), "Identity") != nullptr && !rewrite.patch.empty())
      return;
    settle_dropout(rewrite, node);
  } else if (!hands_on_input(rewrite, node)) {
    return;
  }
  rewrite.patch.remove(node);
  rewrite.patch.redirect(node.outputs[0], node.input(0));
}

}  // namespace bitfold
