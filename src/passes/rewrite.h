// simplify() is a list of rules. Each looks at one node, and may add edits to a patch. They share
// one analysis of the graph, so a graph that is already simple costs little more than one
// inference.
#pragma once

#include <string>
#include <vector>

#include "graph/links.h"
#include "graph/patch.h"
#include "ops/operator.h"

namespace bitfold {

class Rewrite;
using Rule = void (*)(Rewrite& rewrite, const Node& node);

/// A graph, what is known of it, and the edits gathered so far.
class Rewrite {
 public:
  /// `types` holds the values that are not constants. Both must outlive the rewrite.
  Rewrite(const Graph& graph, const NameMap<ValueType>& types)
      : graph(graph), links(graph), patch(graph), types_(types) {}

  const Graph& graph;
  const Links links;
  Patch patch;

  /// Shows the rule each node, and says whether there are now edits. Errors name the node.
  bool apply_to_all(Rule rule);

  ValueType type(std::string_view value) const;
  std::vector<Operand> operands(const Node& node) const;
  /// Null unless the value is a float32 constant.
  const Tensor* float_constant(std::string_view value) const;

  /// Adds a node with one output, named after `stem`, and returns that name.
  std::string add(std::string op, std::string_view stem, std::vector<std::string> inputs,
                  NameMap<Attribute> attributes = {});
  /// Puts another operator in the place of `node`, under its name and with its first output.
  void replace(const Node& node, std::string op, std::vector<std::string> inputs,
               NameMap<Attribute> attributes = {});
  /// Gives an input of `edited`, a copy of one of the graph's nodes, a constant value. The old
  /// constant lends its name only if nothing else reads it.
  void set_constant_input(Node& edited, size_t index, Tensor value);

  /// Constants that rules have derived, under keys of their choosing, so that what was shared stays
  /// so.
  NameMap<std::string> derived;

 private:
  const NameMap<ValueType>& types_;
};

/// Whether a list attribute is absent, or holds nothing but `value`.
bool lists_only(const Node& node, std::string_view attribute, int64_t value);

/// The result of an operator with one output, on constants.
Tensor compute(std::string op, const std::vector<Tensor>& inputs,
               NameMap<Attribute> attributes = {});

}  // namespace bitfold
