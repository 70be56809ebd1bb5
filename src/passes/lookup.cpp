// Rules that turn work on every token into work on a table, which is done once.
#include <algorithm>

#include "ops/arguments.h"
#include "ops/unary.h"
#include "passes/decompose/formula.h"
#include "passes/rules.h"

namespace bitfold {
namespace {

/// Whether the tensor holds 0, 1, ... below `count` along its last axis, and no more.
bool counts_up_to(const Tensor* tensor, int64_t count) {
  return tensor != nullptr && tensor->rank() > 0 && tensor->size() == count &&
         tensor->shape().back() == count &&
         (tensor->dtype() == DType::kInt32 || tensor->dtype() == DType::kInt64) &&
         tensor->to_vector<int64_t>() == first_axes(count);
}

/// The constant as one that broadcasts against a row of the table; absent if it varies otherwise.
std::optional<Tensor> along_row(const Tensor* constant, const Tensor& table, int64_t rank) {
  if (constant == nullptr || constant->rank() > rank) return std::nullopt;
  if (constant->size() == 1) return constant->reshaped({});
  if (constant->size() != table.shape()[1] || constant->shape().back() != constant->size())
    return std::nullopt;
  return constant->reshaped({constant->size()});
}

/// Exporters give an output layer a copy of the table, which the quantizer finds only if it is
/// equal.
bool may_be_tied(const Graph& graph, const Tensor& table) {
  const Shape transposed{table.shape()[1], table.shape()[0]};
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const Tensor* weights = graph.constant(node.input(1));
    return (node.op == "MatMul" || node.op == "Gemm") && weights != nullptr &&
           (weights->shape() == table.shape() || weights->shape() == transposed) &&
           weights->dtype() == DType::kFloat32 &&
           weights->values<float>()[0] == table.values<float>()[0];
  });
}

}  // namespace

void recognize_one_hot_product(Rewrite& rewrite, const Node& node) {
  if (node.op != "MatMul") return;
  const Tensor* table = rewrite.float_constant(node.input(1));
  const Node* cast = rewrite.links.producer(node.input(0), "Cast");
  const Node* equal = cast == nullptr ? nullptr : rewrite.links.producer(cast->input(0), "Equal");
  if (table == nullptr || equal == nullptr || table->rank() != 2 ||
      rewrite.links.sole_consumer(node.input(1)) == nullptr) {
    return;
  }
  const int64_t rows = table->shape()[0];
  for (size_t side = 0; side < 2; ++side) {
    const Tensor* positions = rewrite.graph.constant(equal->input(1 - side));
    const std::optional<Dims> dims = rewrite.type(equal->input(side)).dims;
    if (!counts_up_to(positions, rows) || !dims || std::ssize(*dims) < positions->rank() ||
        dims->back() != 1)
      continue;
    // An index out of range picks nothing. It is clipped to -1 or `rows`, both a last row of zeros.
    Formula f(rewrite, node);
    const auto limit = [&](int64_t value) {
      return f.constant(Tensor::scalar(value).cast(positions->dtype()));
    };
    const std::string index =
        f("Clip", {f("Squeeze", {equal->input(side), f.list({-1})}), limit(-1), limit(rows)});
    rewrite.replace(node, "Gather", {f("Pad", {node.input(1), f.list({0, 0, 1, 0})}), index});
    return;
  }
}

void fold_into_table(Rewrite& rewrite, const Node& node) {
  if (node.op != "Gather" || node.get<int64_t>("axis", 0) != 0) return;
  const Tensor* table = rewrite.float_constant(node.input(0));
  const Node* next = rewrite.links.sole_consumer(node.outputs[0]);
  const std::optional<Dims> dims = rewrite.type(node.outputs[0]).dims;
  if (table == nullptr || next == nullptr || !dims || table->rank() != 2 ||
      rewrite.links.sole_consumer(node.input(0)) == nullptr) {
    return;
  }
  if (table->size() == 0 || may_be_tied(rewrite.graph, *table)) return;
  const bool is_arithmetic =
      next->op == "Add" || next->op == "Sub" || next->op == "Mul" || next->op == "Div";
  if (!is_arithmetic && (next->inputs.size() != 1 || !unary_of(*next, nullptr, nullptr))) return;
  std::vector<Tensor> operands;
  for (const std::string& input : next->inputs) {
    const std::optional<Tensor> operand =
        input == node.outputs[0]
            ? *table
            : along_row(rewrite.float_constant(input), *table, std::ssize(*dims));
    if (!operand) return;
    operands.push_back(*operand);
  }
  rewrite.patch.replace_constant(node.input(0), compute(next->op, operands, next->attributes));
  rewrite.patch.remove(*next);
  rewrite.patch.redirect(next->outputs[0], node.outputs[0]);
}

}  // namespace bitfold
