#include <algorithm>
#include <optional>

#include "passes/rules.h"

namespace bitfold {
namespace {

/// The bias as a vector of `columns`, if it is not one already and is the same for every row.
std::optional<Tensor> bias_as_vector(const Tensor& bias, int64_t columns) {
  if (bias.shape() == Shape{columns} || bias.rank() > 2 || bias.size() == 0) return std::nullopt;
  const int64_t width = bias.rank() == 0 ? 1 : bias.shape().back();
  const std::span<const float> values = bias.values<float>();
  if (!std::equal(values.begin() + width, values.end(), values.begin())) return std::nullopt;
  const Tensor row = bias.reshaped({bias.size()}).rows(0, width);
  return compute("Expand", {row, Tensor::vector(Shape{columns})});
}

/// Makes the weights one row for each output column, times `alpha`.
void normalize_weights(Rewrite& rewrite, Node& gemm, Tensor weights, bool is_transposed,
                       float alpha) {
  if (is_transposed && alpha == 1) return;
  std::string& name =
      rewrite.derived[fmt::format("{} {} {}", is_transposed, alpha, gemm.inputs[1])];
  if (name.empty()) {
    if (!is_transposed) weights = compute("Transpose", {weights});
    if (alpha != 1) weights = compute("Mul", {weights, Tensor::scalar(alpha)});
    rewrite.set_constant_input(gemm, 1, std::move(weights));
    name = gemm.inputs[1];
  }
  gemm.inputs[1] = name;
}

/// A transposed copy for a MatMul would not replace the matrix that such a node reads.
bool reads_rows(const Node* node) {
  return node->op == "Gather" || (node->op == "Gemm" && node->get<int64_t>("transB", 0) != 0);
}

}  // namespace

void normalize_gemm(Rewrite& rewrite, const Node& node) {
  if (node.op != "Gemm" && node.op != "MatMul") return;
  const Tensor* weights = rewrite.float_constant(node.input(1));
  if (weights == nullptr || weights->rank() != 2) return;
  Node gemm{"Gemm", node.inputs, node.outputs, {{"transB", 1}}, node.name};
  if (node.op == "MatMul") {
    if (rewrite.type(node.input(0)).dims.value_or(Dims()).size() != 2) return;
    if (std::ranges::any_of(rewrite.links.consumers(node.inputs[1]), reads_rows)) return;
    gemm.inputs.resize(2);
    normalize_weights(rewrite, gemm, *weights, false, 1);
    rewrite.patch.replace(node, std::move(gemm));
    return;
  }

  const bool transposes_a = node.get<int64_t>("transA", 0) != 0;
  const bool transposes_b = node.get<int64_t>("transB", 0) != 0;
  const auto alpha = node.get<float>("alpha", 1);
  const auto beta = node.get<float>("beta", 1);
  const Tensor* bias = rewrite.float_constant(node.input(2));
  const std::optional<Tensor> vector =
      bias ? bias_as_vector(*bias, weights->shape()[transposes_b ? 0 : 1]) : std::nullopt;
  if (!transposes_a && transposes_b && alpha == 1 && beta == 1 && !vector) return;

  if (transposes_a) gemm.inputs[0] = rewrite.add("Transpose", node.input(0), {node.input(0)});
  normalize_weights(rewrite, gemm, *weights, transposes_b, alpha);
  if (vector) rewrite.set_constant_input(gemm, 2, *vector);
  if (beta == 0) {
    gemm.inputs.resize(2);
  } else if (beta != 1 && !gemm.input(2).empty()) {
    const std::string factor = rewrite.patch.add_constant("beta", Tensor::scalar(beta));
    gemm.inputs[2] = rewrite.add("Mul", gemm.inputs[2], {gemm.inputs[2], factor});
  }
  rewrite.patch.replace(node, std::move(gemm));
}

}  // namespace bitfold
