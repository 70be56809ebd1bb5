#pragma once

#include <cstdint>
#include <span>

#include "graph/graph.h"

namespace bitfold {

int64_t constant_bytes(const Graph& graph);

/// The memory for what is computed from a model's constants and shapes before it runs.
class Allowance {
 public:
  /// For a model whose constants take `stored_bytes`.
  explicit Allowance(int64_t stored_bytes);

  /// Rejects the results of a node, before they are computed, if there is no room left for them.
  void spend(const Node& node, std::span<const ValueType> results);
  /// Starts again, with the graph's constants as all that is spent.
  void restart(const Graph& graph) { spent_ = constant_bytes(graph); }
  /// Rejects a graph whose layers share constants so often that their copies would not fit.
  void check_sharing(const Graph& graph) const;

 private:
  int64_t stored_;
  int64_t spent_ = 0;
};

}  // namespace bitfold
