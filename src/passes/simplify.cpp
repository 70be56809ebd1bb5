#include "passes/simplify.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "ops/registry.h"
#include "passes/rules.h"
#include "passes/transformer/rules.h"

namespace bitfold {
namespace {

// clang-format off
constexpr auto kRules = std::to_array<Rule>({
    take_known_branch,
    remove_no_op,
    recognize_dynamic_layer,
    decompose_rare_operator,
    pin_image_rank,
    split_recurrence,
    decompose_batch_norm,
    fuse_hard_swish,
    spell_out_newer_operator,
    recognize_gelu,
    recognize_layer_norm,
    fold_norm_affine,
    normalize_matmul,
    recognize_one_hot_product,
    fold_into_table,
    normalize_gemm,
    fold_channel_affine,
    split_conv_transpose,
    fold_pad_into_conv,
    fold_space_to_depth,
    recognize_channel_shuffle,
    recognize_global_pool,
    normalize_reshape,
});
// clang-format on

void reject_missing_operators(const Graph& graph) {
  const std::vector<std::string> unknown = missing_operators(graph);
  std::set<std::string> missing(unknown.begin(), unknown.end());
  // The runtime's own operators trust their attributes, so no model may ask for one.
  for (const Node& node : graph.nodes) {
    if (node.op.starts_with("bitfold.")) missing.insert(node.op);
  }
  if (missing.empty()) return;
  std::string names;
  for (const std::string& op : missing) names += names.empty() ? op : ", " + op;
  bad_input("the model uses operators that Bitfold does not support: {}; export it without them",
            names);
}

/// Rules take the first output for granted.
Graph name_first_outputs(Graph graph) {
  Patch names(graph);
  for (Node& node : graph.nodes) {
    if (node.outputs.empty()) bad_input("{} has no output", node.description());
    if (node.outputs[0].empty()) node.outputs[0] = names.fresh_name("unnamed");
  }
  return graph;
}

/// The graph after the first rule that changes it, applied to every node; absent if none does.
std::optional<Graph> apply_first_rule(const TypedGraph& typed, std::span<const Rule> rules) {
  Rewrite rewrite(typed.graph, typed.types);
  for (const Rule rule : rules) {
    if (rewrite.apply_to_all(rule)) return rewrite.patch.apply();
  }
  return std::nullopt;
}

/// Makes each output that is a constant the result of an Identity, so that a node writes them all.
Graph copy_constant_outputs(Graph graph) {
  Patch patch(graph);
  for (const Port& output : graph.outputs) {
    if (const Tensor* value = graph.constant(output.name)) {
      patch.redirect(output.name, patch.add_constant(output.name + "_value", *value));
    }
  }
  return patch.empty() ? std::move(graph) : patch.apply();
}

/// Exporters store equal constants once, but each will learn its own values.
void separate_batch_norm(Rewrite& rewrite, const Node& node) {
  if (node.op != "BatchNormalization") return;
  Node edited = node;
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    const Tensor* value = rewrite.float_constant(node.inputs[i]);
    if (value == nullptr) return decompose_batch_norm(rewrite, node);
    if (rewrite.links.consumers(node.inputs[i]).size() == 1) continue;
    edited.inputs[i] = rewrite.patch.add_constant(node.inputs[i], *value);
  }
  if (edited.inputs != node.inputs) rewrite.patch.replace(node, std::move(edited));
}

/// Some exporters keep all the weights in Constant nodes.
int64_t stored_bytes(const Graph& graph) {
  int64_t bytes = constant_bytes(graph);
  std::set<const std::byte*> seen;
  for (const Node& node : graph.nodes) {
    for (const auto& attribute : node.attributes) {
      const auto* value = std::get_if<Tensor>(&attribute.second);
      if (value != nullptr && seen.insert(value->data()).second) bytes += value->bytes();
    }
  }
  return bytes;
}

Graph simplify_by(Graph graph, std::span<const Rule> rules) {
  graph = remove_unused(sort_nodes(std::move(graph)));
  reject_missing_operators(graph);
  graph = name_first_outputs(std::move(graph));
  graph = upgrade_opset(compute_in_float32(std::move(graph)));
  return copy_constant_outputs(apply_rules(std::move(graph), rules));
}

}  // namespace

Graph apply_rules(Graph graph, std::span<const Rule> rules) {
  const Allowance allowance(stored_bytes(graph));
  TypedGraph typed = fold_constants(std::move(graph), allowance);
  while (std::optional<Graph> edited = apply_first_rule(typed, rules)) {
    typed = fold_constants(std::move(*edited), allowance);
  }
  return std::move(typed.graph);
}

Graph simplify(Graph graph) {
  return simplify_by(std::move(graph), kRules);
}

Graph simplify_around_batch_norm(Graph graph) {
  std::array rules = kRules;
  std::ranges::replace(rules, &decompose_batch_norm, &separate_batch_norm);
  return simplify_by(std::move(graph), rules);
}

}  // namespace bitfold
