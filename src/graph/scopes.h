// Which nodes of a graph form each branch and each loop body. A node belongs to the innermost scope
// that holds all its readers, except that it leaves a loop on whose values it does not depend.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace bitfold {

bool has_control_flow(const Graph& graph);

/// Nodes are known by their index in the graph, which must be sorted and have none unused.
class Scopes {
 public:
  static constexpr size_t kMain = 0;

  explicit Scopes(const Graph& graph);

  /// In an order in which they can run, if the scopes of each run just before it. A loop's start is
  /// in none.
  const std::vector<size_t>& nodes(size_t scope) const { return scopes_[scope].nodes; }
  /// The body of a loop's end, or the branch that an If takes for true. The other branch is next.
  size_t first_scope_of(size_t owner) const { return first_scopes_[owner]; }
  /// The start of a loop's end.
  size_t start_of(size_t end) const { return scopes_[first_scopes_[end]].start; }
  /// Whether the node lies within a branch, so that a call may leave it out.
  bool is_conditional(size_t node) const { return scopes_[homes_[node]].conditional; }

 private:
  static constexpr size_t kNone = SIZE_MAX;

  struct Scope {
    size_t parent = kMain;
    int64_t depth = 0;
    /// Of a loop's body; kNone for others.
    size_t start = kNone;
    bool conditional = false;
    std::vector<size_t> nodes;
  };

  void place_by_readers(const Graph& graph);
  void place_unread(const Graph& graph);
  size_t common_scope(size_t a, size_t b) const;
  size_t open(size_t parent, size_t start);

  std::vector<Scope> scopes_;
  /// For each node.
  std::vector<size_t> homes_;
  std::vector<size_t> first_scopes_;
};

/// For each node, whether a call may leave it out.
std::vector<bool> conditional_nodes(const Graph& graph);

}  // namespace bitfold
