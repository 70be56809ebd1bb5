#include "passes/transformer/matching.h"

#include <algorithm>

#include "ops/arguments.h"

namespace bitfold {

std::optional<float> scalar_value(const Rewrite& rewrite, std::string_view value) {
  const Tensor* constant = rewrite.float_constant(value);
  if (constant == nullptr || constant->size() != 1) return std::nullopt;
  return constant->values<float>()[0];
}

int64_t known_rank(const Rewrite& rewrite, std::string_view value) {
  const std::optional<Dims> dims = rewrite.type(value).dims;
  return dims ? std::ssize(*dims) : -1;
}

std::optional<WithScalar> scalar_operation(const Rewrite& rewrite, std::string_view value,
                                           std::string_view op) {
  const Node* node = rewrite.links.producer(value, op);
  if (node == nullptr || node->inputs.size() != 2) return std::nullopt;
  const size_t sides = op == "Add" || op == "Mul" || op == "Max" ? 2 : 1;
  for (size_t side = 0; side < sides; ++side) {
    const std::optional<float> scalar = scalar_value(rewrite, node->inputs[1 - side]);
    if (scalar && known_rank(rewrite, node->inputs[side]) == known_rank(rewrite, value)) {
      return WithScalar{node->inputs[side], *scalar};
    }
  }
  return std::nullopt;
}

std::optional<WithScalar> scaled_source(const Rewrite& rewrite, std::string_view value) {
  if (const auto quotient = scalar_operation(rewrite, value, "Div")) {
    return WithScalar{quotient->value, 1 / quotient->scalar};
  }
  return scalar_operation(rewrite, value, "Mul");
}

std::vector<const Node*> element_readers(const Rewrite& rewrite, std::string_view value) {
  std::vector<const Node*> readers;
  if (rewrite.links.is_output(value)) return readers;
  std::ranges::copy_if(rewrite.links.consumers(value), std::back_inserter(readers),
                       [](const Node* node) { return node->op != "Shape"; });
  return readers;
}

Shape perm_of(const Node& transpose, int64_t rank) {
  Shape reversed = first_axes(rank);
  std::ranges::reverse(reversed);
  return resolve_axes(transpose.get<Shape>("perm", reversed), rank);
}

Shape matrix_transposition(int64_t rank) {
  Shape perm = first_axes(rank);
  std::swap(perm[rank - 2], perm[rank - 1]);
  return perm;
}

}  // namespace bitfold
