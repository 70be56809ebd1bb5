#pragma once

#include <map>
#include <string>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"

namespace bitfold {

/// Edits to a graph, gathered while the graph is read and then applied at once.
class Patch {
 public:
  /// `graph` must outlive the patch, unchanged.
  explicit Patch(const Graph& graph);

  /// `stem`, with a number after it if a value of the graph or of this patch has that name.
  std::string fresh_name(std::string_view stem);
  /// Adds a constant under a fresh name, and returns the name.
  std::string add_constant(std::string_view stem, Tensor value);
  /// Gives one of the graph's constants another value, for all that read it.
  void replace_constant(const std::string& name, Tensor value);
  /// Adds a node. apply() finds its place.
  void add(Node node);
  /// Puts `replacement` in the place of `node`, which is one of the graph's; after any that
  /// earlier calls put there.
  void replace(const Node& node, Node replacement);
  void remove(const Node& node);
  /// Whether `node` has been replaced or removed.
  bool touches(const Node& node) const;
  /// Makes all that read `value` read `source`; the caller removes the producer of `value`. A graph
  /// output keeps its name.
  void redirect(const std::string& value, const std::string& source);
  bool empty() const;

  /// The edited graph: sorted, and without the nodes and constants that nothing needs.
  Graph apply() const;

 private:
  const Graph& graph_;
  std::unordered_set<std::string> names_;
  NameMap<Tensor> constants_;
  NameMap<std::string> redirections_;
  std::map<const Node*, std::vector<Node>> replacements_;
  std::vector<Node> additions_;
};

/// Puts the nodes in an order in which they can run, changing the present one as little as it can.
/// Rejects cycles, and values that are made twice or never.
Graph sort_nodes(Graph graph);

/// Drops the nodes and constants that no output needs. A node that has no outputs at all is there
/// for its effect, and stays.
Graph remove_unused(Graph graph);

}  // namespace bitfold
