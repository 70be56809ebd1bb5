#pragma once

#include <string>
#include <unordered_map>

#include "graph/graph.h"
#include "numerics/encoded_weights.h"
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
  /// The same, but a long table of indices is stored in the narrowest type that holds it.
  std::string narrowed_constant(const Tensor& value);
  /// Rounds `value` to unsigned codes of up to 8 bits, or of 16, and back.
  std::string quantize_and_dequantize(const std::string& value, QuantParams params, int bits);
  /// The same, with a range measured at run time over each slice along the last `axes` axes.
  std::string round_dynamically(const std::string& value, int64_t axes, int bits);
  std::string weights(const EncodedWeights& weights);
  /// If the last node dequantizes `weights`, a Sum of them alone, which no runtime fuses across.
  std::string barrier(const std::string& weights);
  /// int32 `codes`, each times its own scale.
  std::string integer_bias(const std::vector<int32_t>& codes, const std::vector<float>& scales);

  /// ONNX Runtime refuses two nodes of one name, so the later one gets a number.
  Graph finish();

 private:
  bool is_port(std::string_view name) const;
  std::string fresh_name();
  /// Gives the node its one output.
  std::string add_unnamed(Node node);

  Graph graph_;
  int64_t names_used_ = 0;
  /// Their names, by the hash of their bytes.
  std::unordered_multimap<size_t, std::string> constants_;
};

}  // namespace bitfold
