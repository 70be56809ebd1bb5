// Where a graph passes between floats and bytes. A static layer computes in integers. Another node
// does if it can, if its inputs are bytes anyway, and if its result leads to a static layer. So
// logits and detection heads are never rounded, and nothing is quantized just to be dequantized.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "quantize/recipe.h"

namespace bitfold {

using NameSet = std::set<std::string, std::less<>>;

/// Nodes are known by their first output.
struct Placement {
  /// Each value that is quantized, and the one whose range it takes: itself, or one that holds the
  /// same bytes.
  NameMap<std::string> quantized;
  /// The bits of each value whose range is taken: the most that a layer asks for, or else 8.
  NameMap<int> bits;
  /// The quantized values that are read only as bytes. The others exist in float as well.
  NameSet bytes_only;
  /// The quantized values that hold only codes of other values with the same range.
  NameSet moved;
  /// The nodes that work on bytes, or inside the kernel of one that does.
  NameSet integer_nodes;
  /// Each value that never leaves a kernel, and the result of the node that is fused after it.
  NameMap<std::string> fused;
  /// Why each of the other nodes that compute on floats does so.
  NameMap<std::string> float_reasons;

  /// Whether a node, which may be an integer one, reads the codes of a value that is quantized.
  bool reads_codes(const std::string& value, bool integer) const {
    return integer || bytes_only.contains(value);
  }
  /// What the kernel that computes `value` writes.
  const std::string& result_of(const std::string& value) const;
};

Placement place_quantizers(const Graph& graph, const Recipe& recipe);

/// The interval to which a Relu, or a Clip with constant limits, confines values.
std::optional<Range> clamp_limits(const Graph& graph, const Node& node);

}  // namespace bitfold
