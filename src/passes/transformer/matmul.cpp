// Only a product by one constant matrix on the right is a layer, with packed weights that can be
// quantized. These are the other places in which a MatMul can have its weights.
#include "passes/transformer/emitter.h"
#include "passes/transformer/matching.h"
#include "passes/transformer/rules.h"

namespace bitfold {
namespace {

Tensor transposed_matrices(const Tensor& stack) {
  return compute("Transpose", {stack}, {{"perm", matrix_transposition(stack.rank())}});
}

/// `w x` is `(x' w')'`.
void move_weights_right(const Emitter& f, const Tensor& weights, const std::string& x,
                        int64_t rank) {
  const auto transposed = [&](const std::string& value, int64_t its_rank) {
    return f("Transpose", {value}, {{"perm", matrix_transposition(its_rank)}});
  };
  const std::string y =
      f("MatMul", {rank > 1 ? transposed(x, rank) : x,
                   f.constant(weights.rank() > 1 ? transposed_matrices(weights) : weights)});
  f.finish({rank > 1 && weights.rank() > 1 ? transposed(y, std::max(rank, weights.rank())) : y});
}

/// Takes the first axis off the weights, with a product for each of its entries.
void unstack_weights(const Emitter& f, const Tensor& weights, const std::string& x,
                     const Dims& dims) {
  // Below this, a layer of its own for each matrix takes more room and time than it saves.
  constexpr int64_t kLeastWeights = 256;
  constexpr int64_t kMostMatrices = 64;
  const Shape& shape = weights.shape();
  const int64_t matrices = element_count(std::span(shape).first(shape.size() - 2));
  const int64_t axis = std::ssize(dims) - weights.rank();
  const bool is_cut = axis >= 0 && shape[0] > 1 && dims[axis] != 1;
  if (dims.size() < 2 || (is_cut && dims[axis] != shape[0]) || matrices > kMostMatrices ||
      (matrices > 1 && weights.size() < matrices * kLeastWeights)) {
    return;
  }
  std::vector<std::string> parts;
  for (int64_t i = 0; i < shape[0]; ++i) {
    const Tensor part = weights.rows(i, i + 1).reshaped({shape.begin() + 1, shape.end()});
    const std::string y = f("MatMul", {is_cut ? f.slice(x, axis, i, i + 1) : x, f.constant(part)});
    parts.push_back(axis < 0 ? f("Unsqueeze", {y, f.list({0})}) : y);
  }
  f.finish({parts.size() == 1 ? parts[0] : f("Concat", parts, {{"axis", -weights.rank()}})});
}

}  // namespace

void normalize_matmul(Rewrite& rewrite, const Node& node) {
  if (node.op != "MatMul") return;
  const Tensor* left = rewrite.float_constant(node.input(0));
  const Tensor* right = rewrite.float_constant(node.input(1));
  const Tensor* weights = left != nullptr ? left : right;
  const std::string& x = node.input(left != nullptr ? 1 : 0);
  const std::optional<Dims> dims = rewrite.type(x).dims;
  if (weights == nullptr || weights->size() == 0 || !dims || rewrite.graph.constant(x)) return;
  const Emitter f(rewrite, node);
  if (left != nullptr) {
    move_weights_right(f, *left, x, std::ssize(*dims));
  } else if (right->rank() == 1) {
    const std::string column = f.constant(right->reshaped({right->size(), 1}));
    f.finish({f("Squeeze", {f("MatMul", {x, column}), f.list({-1})})});
  } else if (right->rank() > 2) {
    unstack_weights(f, *right, x, *dims);
  }
}

}  // namespace bitfold
