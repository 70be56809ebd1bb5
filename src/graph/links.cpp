#include "graph/links.h"

namespace bitfold {
namespace {

const Node* only_if_op(const Node* node, std::string_view op) {
  return node != nullptr && node->op == op ? node : nullptr;
}

}  // namespace

Links::Links(const Graph& graph) {
  producers_.reserve(graph.nodes.size());
  consumers_.reserve(graph.nodes.size() + graph.constants.size());
  for (const Node& node : graph.nodes) {
    for (const std::string& input : node.inputs) {
      if (!input.empty()) consumers_[input].push_back(&node);
    }
    for (const std::string& output : node.outputs) {
      if (!output.empty()) producers_[output] = &node;
    }
  }
  for (const Port& output : graph.outputs) outputs_.insert(output.name);
}

const Node* Links::producer(std::string_view value) const {
  const auto found = producers_.find(value);
  return found == producers_.end() ? nullptr : found->second;
}

const Node* Links::producer(std::string_view value, std::string_view op) const {
  return only_if_op(producer(value), op);
}

std::span<const Node* const> Links::consumers(std::string_view value) const {
  const auto found = consumers_.find(value);
  if (found == consumers_.end()) return {};
  return found->second;
}

const Node* Links::sole_consumer(std::string_view value) const {
  const std::span<const Node* const> readers = consumers(value);
  return readers.size() == 1 && !is_output(value) ? readers[0] : nullptr;
}

const Node* Links::sole_consumer(std::string_view value, std::string_view op) const {
  return only_if_op(sole_consumer(value), op);
}

}  // namespace bitfold
