#pragma once

#include <initializer_list>
#include <span>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"

namespace bitfold {

/// Who makes and who reads each value. It points into the graph, which must not change meanwhile.
class Links {
 public:
  explicit Links(const Graph& graph);

  /// Null for inputs and constants.
  const Node* producer(std::string_view value) const;
  /// The producer if it is an `op`, else null.
  const Node* producer(std::string_view value, std::string_view op) const;
  /// In graph order; a node stands here once for each time that it reads the value.
  std::span<const Node* const> consumers(std::string_view value) const;
  /// The consumer, if the value is read just once and is no output of the graph; else null.
  const Node* sole_consumer(std::string_view value) const;
  /// The sole consumer if it is an `op`, else null.
  const Node* sole_consumer(std::string_view value, std::string_view op) const;
  bool is_output(std::string_view value) const { return outputs_.contains(value); }

 private:
  std::unordered_map<std::string_view, const Node*> producers_;
  std::unordered_map<std::string_view, std::vector<const Node*>> consumers_;
  std::unordered_set<std::string_view> outputs_;
};

}  // namespace bitfold
