#include "ops/registry.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <set>

#include "ops/families.h"

namespace bitfold {
namespace {

// clang-format off
constexpr std::array kFamilies{
    attention_operators,
    binary_operators,
    bytewise_operators,
    cast_operators,
    concat_operators,
    control_flow_operators,
    convolution_operators,
    decode_operators,
    dynamic_operators,
    embedding_operators,
    fourier_operators,
    indexing_operators,
    instance_norm_operators,
    logic_operators,
    layer_norm_operators,
    matmul_operators,
    newer_attention_operators,
    observe_operators,
    pad_operators,
    pick_channels_operators,
    pooling_operators,
    quantization_operators,
    recurrence_operators,
    reduction_operators,
    reshape_operators,
    resize_operators,
    rewritten_operators,
    sampling_operators,
    scatter_operators,
    selection_operators,
    shape_operators,
    softmax_operators,
    transpose_operators,
    unary_operators,
};
// clang-format on

std::vector<Operator> join_families() {
  std::vector<Operator> operators;
  for (const auto family : kFamilies) {
    for (const Operator& op : family()) operators.push_back(op);
  }
  std::sort(operators.begin(), operators.end(),
            [](const Operator& a, const Operator& b) { return a.name < b.name; });
  return operators;
}

std::mutex registered_mutex;
std::map<std::string_view, const Operator*> registered_operators;

}  // namespace

void register_operators(std::span<const Operator> operators) {
  const std::lock_guard lock(registered_mutex);
  for (const Operator& op : operators) registered_operators[op.name] = &op;
}

std::span<const Operator> all_operators() {
  static const std::vector<Operator> kAll = join_families();
  return kAll;
}

const Operator* find_operator(std::string_view name) {
  const std::span<const Operator> all = all_operators();
  const auto found = std::partition_point(all.begin(), all.end(),
                                          [&](const Operator& op) { return op.name < name; });
  if (found != all.end() && found->name == name) return &*found;
  const std::lock_guard lock(registered_mutex);
  return registered_operators.contains(name) ? registered_operators.at(name) : nullptr;
}

std::vector<std::string> missing_operators(const Graph& graph) {
  std::set<std::string> missing;
  for (const Node& node : graph.nodes) {
    if (find_operator(node.op) == nullptr) missing.insert(node.op);
  }
  return {missing.begin(), missing.end()};
}

}  // namespace bitfold
