// Reverse-mode differentiation as a graph transform: the backward pass is more nodes of the same
// graph, which the one executor plans and runs.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/patch.h"
#include "kernels/elementwise.h"

namespace bitfold {

/// Appends the gradient of each of `values` to the graph's outputs. `seeds` gives, for some values,
/// the value that holds their gradient. The graph is in training form, with inputs of fixed sizes.
/// Rejects a node on the way that has no gradient.
Graph add_gradients(Graph graph, const NameMap<std::string>& seeds,
                    std::span<const std::string> values);

/// What a rule builds the gradients of a node's inputs with.
class Backward {
 public:
  Backward(Graph graph, std::span<const std::string> values);

  const Tensor* constant_of(const std::string& value) const { return graph_.constant(value); }
  Shape shape(const std::string& value) const { return types_.at(value).shape(); }
  const ValueType& type(const std::string& value) const { return types_.at(value); }
  /// Whether it depends on one of the values whose gradients are wanted.
  bool wants(const std::string& value) const { return wanted_.contains(value); }
  bool has_gradient(const std::string& value) const { return gradients_.contains(value); }
  /// Zeros if nothing was given.
  std::string gradient(const std::string& value);
  /// Adds to the gradient of `value`, summing over the axes along which that was broadcast.
  void give(const std::string& value, std::string gradient);

  /// Each adds nodes or a constant, and returns the name of the result.
  std::vector<std::string> add(Node node, size_t outputs);
  std::string add(std::string_view op, std::vector<std::string> inputs,
                  NameMap<Attribute> attributes = {});
  std::string constant(Tensor value);
  std::string reshaped(const std::string& value, const Shape& shape);
  std::string summed(const std::string& value, const Shape& axes);

  Graph finish() && { return std::move(graph_); }

 private:
  Graph graph_;
  /// Only for its fresh names.
  Patch names_;
  NameMap<ValueType> types_;
  NameMap<bool> wanted_;
  NameMap<std::string> gradients_;
};

/// Those of the operators that give the gradients of a kLayerOp.
NameMap<Attribute> layer_gradient_attributes(const Backward& backward, const Node& layer);

using GradientRule = void (*)(Backward& backward, const Node& node);

/// `dy` times a slope that a kernel knows. `at` is the function's output; or its input, for a
/// LeakyRelu or a HardSwish.
std::string through_unary(Backward& b, Unary unary, const std::string& at, const std::string& dy);

void gradient_of_unary(Backward& b, const Node& node);
void gradient_of_prelu(Backward& b, const Node& node);
void gradient_of_where(Backward& b, const Node& node);
void gradient_of_layer_norm(Backward& b, const Node& node);

/// Null for an operator that has none.
GradientRule find_gradient_rule(const Node& node);

}  // namespace bitfold
