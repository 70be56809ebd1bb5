#pragma once

#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace bitfold::test {

using Ints = std::vector<int64_t>;

/// Builds a graph from nested calls, each of which returns the name of the value that it adds:
///
///     GraphBuilder b;
///     const auto x = b.input("x", {Dim::symbol("batch"), 3, 8, 8});
///     const auto w = b.constant(random.normal({4, 3, 3, 3}));
///     const Graph graph = b.build({b.op("Relu", {b.op("Conv", {x, w}, {{"group", 1}})})});
class GraphBuilder {
 public:
  explicit GraphBuilder(int64_t opset = kOpset) { graph_.opset = opset; }

  std::string input(const std::string& name, Dims dims, DType dtype = DType::kFloat32) {
    graph_.inputs.push_back({name, {dtype, std::move(dims)}});
    return name;
  }

  std::string constant(Tensor value, std::string name = "") {
    if (name.empty()) name = "constant" + std::to_string(graph_.constants.size());
    graph_.constants.emplace(name, std::move(value));
    return name;
  }
  /// A constant int64 vector.
  std::string ints(const Ints& values) { return constant(Tensor::vector(values)); }
  /// A constant float scalar.
  std::string scalar(float value) { return constant(Tensor::scalar(value)); }

  /// Adds a node with one output.
  std::string op(const std::string& op, std::vector<std::string> inputs,
                 NameMap<Attribute> attributes = {}, std::string output = "") {
    if (output.empty()) output = op + std::to_string(graph_.nodes.size());
    add({op, std::move(inputs), {output}, std::move(attributes)});
    return output;
  }
  void add(Node node) { graph_.nodes.push_back(std::move(node)); }

  /// The graph, with outputs of one element type and undeclared shapes.
  Graph build(const std::vector<std::string>& outputs, DType dtype = DType::kFloat32) const {
    Graph graph = graph_;
    for (const std::string& output : outputs) graph.outputs.push_back({output, {dtype}});
    return graph;
  }

 private:
  Graph graph_;
};

/// The operator of each node, in order.
inline std::vector<std::string> ops_of(const Graph& graph) {
  std::vector<std::string> ops;
  for (const Node& node : graph.nodes) ops.push_back(node.op);
  return ops;
}

}  // namespace bitfold::test
