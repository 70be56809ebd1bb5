// Recognises quantized values.
#pragma once

#include <optional>

#include "graph/links.h"
#include "numerics/linear.h"

namespace bitfold {

/// The codes on one side of a QuantizeLinear or DequantizeLinear that has one constant scale.
struct Codes {
  const Node* node;
  std::string name;
  QuantParams params;
};

class CodeFinder {
 public:
  /// Finds codes of this type only. `graph` and `links` must outlive it.
  CodeFinder(const Graph& graph, const Links& links, DType dtype = DType::kUint8);

  /// The codes that `node` reads or makes.
  std::optional<Codes> of(const Node* node) const;
  /// The codes that `value` is dequantized from.
  std::optional<Codes> source(std::string_view value) const;
  /// The codes that `value` becomes, if nothing else reads it.
  std::optional<Codes> sink(std::string_view value) const;

  const ValueType& type(std::string_view value) const;

 private:
  const Graph& graph_;
  const Links& links_;
  DType dtype_;
  /// Inferred when first asked for, since most graphs have no codes of the rarer types.
  mutable std::optional<NameMap<ValueType>> types_;
};

/// The constant that `value` is, or is dequantized or widened from; else null.
const Tensor* stored_constant(const Graph& graph, const Links& links, std::string_view value);

/// The input of a binary node that is not `value`.
inline const std::string& other_operand(const Node& node, std::string_view value) {
  return node.inputs[node.inputs[0] == value ? 1 : 0];
}

/// Whether each output element is one of input 0's, so that quantizing commutes with the node.
bool only_picks_values(const Node& node);

}  // namespace bitfold
