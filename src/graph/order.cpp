// Which of a graph's nodes run, and in what order. Neither walk recurses, as graphs can be deep.
#include <algorithm>
#include <memory_resource>
#include <unordered_map>

#include "graph/patch.h"

namespace bitfold {
namespace {

/// Stands for the maker of a graph's inputs and constants.
constexpr int64_t kGiven = -1;

using Makers = std::pmr::unordered_map<std::string_view, int64_t>;

/// The index of the node that makes each value. Rejects a value that is made twice.
Makers makers_of(const Graph& graph, std::pmr::memory_resource& memory) {
  Makers makers(&memory);
  makers.reserve(graph.inputs.size() + graph.constants.size() + graph.nodes.size());
  const auto declare = [&](const std::string& value, int64_t maker) {
    if (!makers.emplace(value, maker).second) bad_input("value '{}' is defined twice", value);
  };
  for (const Port& input : graph.inputs) declare(input.name, kGiven);
  for (const auto& constant : graph.constants) declare(constant.first, kGiven);
  for (int64_t i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string& output : graph.nodes[i].outputs) {
      if (!output.empty()) declare(output, i);
    }
  }
  return makers;
}

/// Each node in its turn, after those of its ancestors that have not yet had theirs.
std::vector<int64_t> running_order(const Graph& graph, const Makers& makers) {
  enum class Visit : uint8_t { kNotYet, kOpen, kDone };
  struct Frame {
    int64_t node;
    size_t next_input = 0;
  };
  std::vector<Visit> visits(graph.nodes.size(), Visit::kNotYet);
  std::vector<int64_t> order;
  std::vector<Frame> stack;
  const auto open = [&](int64_t node) {
    if (visits[node] == Visit::kOpen) {
      bad_input("{} depends on its own result", graph.nodes[node].description());
    }
    if (visits[node] == Visit::kDone) return;
    visits[node] = Visit::kOpen;
    stack.push_back({node});
  };
  for (int64_t root = 0; root < std::ssize(graph.nodes); ++root) {
    open(root);
    while (!stack.empty()) {
      Frame& frame = stack.back();
      const Node& node = graph.nodes[frame.node];
      if (frame.next_input == node.inputs.size()) {
        visits[frame.node] = Visit::kDone;
        order.push_back(frame.node);
        stack.pop_back();
        continue;
      }
      const std::string& input = node.inputs[frame.next_input++];
      if (input.empty()) continue;
      const auto maker = makers.find(input);
      if (maker == makers.end()) {
        bad_input("{} reads '{}', which nothing defines", node.description(), input);
      }
      if (maker->second != kGiven) open(maker->second);
    }
  }
  return order;
}

void keep_nodes(Graph& graph, const std::vector<int64_t>& indices) {
  if (indices.size() == graph.nodes.size() && std::ranges::is_sorted(indices)) return;
  std::vector<Node> nodes;
  nodes.reserve(indices.size());
  for (const int64_t index : indices) nodes.push_back(std::move(graph.nodes[index]));
  graph.nodes = std::move(nodes);
}

}  // namespace

Graph sort_nodes(Graph graph) {
  std::pmr::monotonic_buffer_resource memory;
  const Makers makers = makers_of(graph, memory);
  for (const Port& output : graph.outputs) {
    if (!makers.contains(output.name)) bad_input("nothing defines output '{}'", output.name);
  }
  keep_nodes(graph, running_order(graph, makers));
  return graph;
}

Graph remove_unused(Graph graph) {
  std::pmr::monotonic_buffer_resource memory;
  const Makers makers = makers_of(graph, memory);
  std::vector<bool> is_kept(graph.nodes.size());
  std::vector<std::string_view> pending;
  const auto keep = [&](int64_t index) {
    if (index == kGiven || is_kept[index]) return;
    is_kept[index] = true;
    pending.insert(pending.end(), graph.nodes[index].inputs.begin(),
                   graph.nodes[index].inputs.end());
  };
  for (const Port& output : graph.outputs) pending.emplace_back(output.name);
  for (int64_t i = 0; i < std::ssize(graph.nodes); ++i) {
    if (graph.nodes[i].outputs.empty()) keep(i);
  }
  std::pmr::unordered_set<std::string_view> needed(graph.constants.size(), &memory);
  while (!pending.empty()) {
    const std::string_view value = pending.back();
    pending.pop_back();
    const auto maker = makers.find(value);
    if (maker == makers.end()) continue;
    if (maker->second == kGiven) needed.insert(value);
    keep(maker->second);
  }
  std::erase_if(graph.constants, [&](const auto& entry) { return !needed.contains(entry.first); });
  std::vector<int64_t> kept;
  for (int64_t i = 0; i < std::ssize(graph.nodes); ++i) {
    if (is_kept[i]) kept.push_back(i);
  }
  keep_nodes(graph, kept);
  return graph;
}

}  // namespace bitfold
