#pragma once

#include <string>
#include <unordered_map>

#include "graph/graph.h"
#include "numerics/linear.h"

namespace bitfold {

/// Builds a quantized graph node by node, and keeps it small: inner values get short names, and
/// equal constants are stored once. Methods return the name of the value that they add.
class QdqBuilder {
 public:
  /// The new graph has the inputs, outputs and metadata of `original`.
  explicit QdqBuilder(const Graph& original);

  /// The name that a value of the original should have: its own if it is an output or left out.
  std::string name_for(const std::string& value);
  void add(Node node) { graph_.nodes.push_back(std::move(node)); }
  std::string constant(const Tensor& value);
  /// Rounds `value` to uint8 and back.
  std::string quantize_and_dequantize(const std::string& value, QuantParams params);
  /// Constant `codes`, times one of `scales` for each index along `axis`.
  std::string dequantize(const Tensor& codes, const std::vector<float>& scales, int64_t axis);

  Graph finish() { return std::move(graph_); }

 private:
  bool is_port(std::string_view name) const;
  std::string fresh_name();

  Graph graph_;
  int64_t names_used_ = 0;
  /// Their names, by the hash of their bytes.
  std::unordered_multimap<size_t, std::string> constants_;
};

}  // namespace bitfold
