// A detector's output may hold boxes in 0..640 beside scores in 0..1. The error of the whole says
// nothing of the scores, so each concatenated part is measured apart, wherever its elements end up.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace bitfold {

/// Whether the node's result holds the elements of its first input, in the same order.
bool keeps_element_order(const Node& node);

/// The parts of one output of a graph.
class OutputParts {
 public:
  /// `graph` is simplified, and must outlive this object.
  OutputParts(const Graph& graph, std::string output);

  /// The values that the output is put together from; empty unless there are several.
  const std::vector<std::string>& names() const { return names_; }

  /// The index in names() of each element of the output that `inputs` give. Empty if there are no
  /// parts, or if their sizes depend on the values of the inputs.
  std::span<const int32_t> owners(std::span<const Tensor> inputs);

 private:
  Tensor trace(const NameMap<ValueType>& types) const;

  const Graph* graph_;
  std::string output_;
  std::vector<std::string> names_;
  /// The nodes that move the parts into the output, in graph order.
  std::vector<const Node*> moves_;
  std::vector<Shape> traced_shapes_;
  Tensor owners_;
};

}  // namespace bitfold
