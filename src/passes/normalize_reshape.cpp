#include <algorithm>

#include "passes/rules.h"

namespace bitfold {
namespace {

bool flattens(const Dims& from, const Dims& to) {
  if (from.size() <= 2 || to.size() != 2) return false;
  // The counts of elements are equal, so one size that matches settles the other, unless it is 0.
  return (to[0] == from[0] && to[0] != 0) ||
         (to[1] == product_of(std::span(from).subspan(1)) && to[1] != 0);
}

/// The list that reshapes `from` to `to`, with 0 for "as before" and one -1 for "the rest".
std::optional<Shape> constant_shape_for(const Dims& from, const Dims& to) {
  Shape shape;
  for (size_t i = 0; i < to.size(); ++i) {
    if (to[i] == 0) return std::nullopt;
    const bool is_copied = i < from.size() && to[i] == from[i];
    shape.push_back(to[i].is_number() ? to[i].value() : (is_copied ? 0 : -1));
  }
  if (std::count(shape.begin(), shape.end(), -1) > 1) return std::nullopt;
  return shape;
}

}  // namespace

void normalize_reshape(Rewrite& rewrite, const Node& node) {
  if (node.op != "Reshape" && node.op != "Squeeze") return;
  const std::string& x = node.input(0);
  const std::optional<Dims> from = rewrite.type(x).dims;
  const std::optional<Dims> to = rewrite.type(node.outputs[0]).dims;
  if (!from || !to) return;
  if (flattens(*from, *to)) {
    rewrite.replace(node, "Flatten", {x});
  } else if (node.op == "Reshape" && rewrite.graph.constant(node.input(1)) == nullptr) {
    if (const std::optional<Shape> shape = constant_shape_for(*from, *to)) {
      rewrite.replace(node, "Reshape",
                      {x, rewrite.patch.add_constant(node.input(1), Tensor::vector(*shape))});
    }
  }
}

}  // namespace bitfold
