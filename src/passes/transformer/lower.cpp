#include <algorithm>
#include <array>

#include "graph/own_format.h"
#include "ops/dynamic.h"
#include "ops/inference.h"
#include "ops/layer_norm.h"
#include "passes/rules.h"
#include "passes/transformer/matching.h"
#include "passes/transformer/rules.h"

namespace bitfold {
namespace {

constexpr std::string_view kDynamicQuantizeOp = "bitfold.DynamicQuantize";

void merge_into_quantize(Rewrite& rewrite, const Node& node) {
  if (node.op != kDynamicQuantizeOp) return;
  const Dims dims = rewrite.type(node.input(0)).dims.value_or(Dims{});
  if (dims.empty() || rewrite.graph.constant(node.input(kDynamicAxes))->size() != 1) return;
  const auto is_row = [&](const std::string& value) {
    const Tensor* constant = rewrite.float_constant(value);
    return constant != nullptr && constant->rank() == 1 && dims.back() == constant->size();
  };
  Node merged = node;
  merged.inputs.resize(kDynamicInputs);
  std::string& x = merged.inputs[kDynamicValues];
  const Node* product = rewrite.links.producer(x, "Mul");
  if (product != nullptr && is_row(product->input(1)) &&
      known_rank(rewrite, product->input(0)) == std::ssize(dims) &&
      rewrite.type(product->input(0)).dims->back() == dims.back()) {
    merged.inputs[kDynamicFactors] = product->input(1);
    x = product->input(0);
  }
  const Node* norm = rewrite.links.producer(x);
  if (norm != nullptr && is_row_norm(*norm) && norm->outputs.size() == 1 &&
      !rewrite.patch.touches(*norm) && is_row(norm->input(1)) &&
      (norm->input(2).empty() || is_row(norm->input(2))) &&
      (norm->get<int64_t>("axis", -1) + 1) % std::ssize(dims) == 0) {
    merged.inputs[kDynamicNormGain] = norm->input(1);
    merged.inputs[kDynamicNormOffset] = norm->input(2);
    merged.attributes["centered"] = int64_t{row_norm_of(*norm).centered};
    merged.attributes["epsilon"] = row_norm_of(*norm).epsilon;
    merged.name = norm->label();
    const bool is_private = rewrite.links.sole_consumer(x) != nullptr &&
                            rewrite.links.sole_consumer(node.input(0)) != nullptr;
    if (!is_private) merged.outputs.push_back(x);
    x = norm->input(0);
    rewrite.patch.remove(*norm);
  }
  rewrite.patch.replace(node, std::move(merged));
}

}  // namespace

Graph lower_transformers(Graph graph) {
  constexpr std::array<std::string_view, 5> kTelltales{"Softmax", "Sqrt", "Pow",
                                                       "LayerNormalization", kInt8AttentionOp};
  // A fused attention knows its result's sizes, which may show the Reshapes after it to be idle.
  constexpr std::array<Rule, 7> kTransformerRules{
      fuse_attention,   remove_no_op,          normalize_reshape, recognize_rms_norm,
      fold_norm_affine, absorb_into_attention, narrow_to_token};
  if (std::ranges::find_first_of(graph.nodes, kTelltales, {}, &Node::op) == graph.nodes.end()) {
    return graph;
  }
  return apply_rules(std::move(graph), kTransformerRules);
}

Graph merge_into_dynamic_quantize(Graph graph) {
  if (std::ranges::count(graph.nodes, kDynamicQuantizeOp, &Node::op) == 0) return graph;
  const NameMap<ValueType> types = infer_types(graph);
  Rewrite rewrite(graph, types);
  return rewrite.apply_to_all(merge_into_quantize) ? rewrite.patch.apply() : std::move(graph);
}

}  // namespace bitfold
