#include "quantize/tables.h"

#include <algorithm>
#include <set>

#include "graph/links.h"
#include "graph/patch.h"
#include "quantize/layer.h"

namespace bitfold {
namespace {

/// Whether the node computes with the constant or passes it on, and has no claim on it as a layer.
bool reads_as_table(const Graph& graph, const Node& node) {
  static const std::set<std::string_view> kReaders{
      "Add", "Concat", "Expand", "Gather", "GatherND", "Identity",   "MatMul",
      "Mul", "Slice",  "Sub",    "Tile",   kIfOp,      kLoopStartOp, kLoopEndOp};
  return kReaders.contains(node.op) && !layer_of(graph, node);
}

/// Learned values hardly ever repeat.
bool looks_learned(const Tensor& constant) {
  constexpr int64_t kShortestSide = 8;
  constexpr int64_t kLookedAt = 256;
  if (constant.dtype() != DType::kFloat32 || constant.rank() < 2 || constant.size() < kLookedAt ||
      constant.shape().back() < kShortestSide ||
      constant.size() < constant.shape().back() * kShortestSide) {
    return false;
  }
  const std::span<const float> values = constant.values<float>();
  if (!std::ranges::all_of(values, [](float x) { return std::abs(x) < 1e4F; })) return false;
  const std::set<float> distinct(values.end() - kLookedAt, values.end());
  return std::ssize(distinct) > kLookedAt * 3 / 4;
}

}  // namespace

Graph expose_tables(const Graph& graph) {
  // A smaller share would add error for a gain that nobody sees.
  constexpr int64_t kLeastShare = 50;
  int64_t total = 0;
  for (const auto& entry : graph.constants) total += entry.second.size();
  const Links links(graph);
  Patch patch(graph);
  for (const auto& [name, constant] : graph.constants) {
    const auto is_reader = [&](const Node* node) { return reads_as_table(graph, *node); };
    if (constant.size() * kLeastShare < total || !looks_learned(constant) ||
        !std::ranges::all_of(links.consumers(name), is_reader)) {
      continue;
    }
    const int64_t columns = constant.shape().back();
    const std::string rows =
        patch.add_constant(name, constant.reshaped({constant.size() / columns, columns}));
    const std::string shape = patch.add_constant(name, Tensor::vector(constant.shape()));
    const std::string table = patch.fresh_name(name);
    patch.add({std::string(kTableOp), {rows, shape}, {table}, {}, name});
    patch.redirect(name, table);
  }
  return patch.empty() ? graph : patch.apply();
}

}  // namespace bitfold
