// Operators that stand in a Graph but in no file: onnx/ turns them back into standard ones.
//
// A Graph has no subgraphs. The nodes of branches and loop bodies stand among the others, so that
// each pass, and the quantizer, treats them as it treats any node. Where a node runs follows from
// what reads it and what it reads; see scopes.h.
#pragma once

#include <string_view>

#include "graph/graph.h"

namespace bitfold {

inline constexpr std::string_view kInnerDomain = "inner.";

/// `(condition, results if true..., results if false...) -> results`. What only one side needs runs
/// only if that side is chosen.
inline constexpr std::string_view kIfOp = "inner.If";
/// `(most iterations?, condition?, first values...) -> (iteration, condition, values...)`. What
/// depends on its outputs is the loop's body.
inline constexpr std::string_view kLoopStartOp = "inner.LoopStart";
/// `(iteration, condition, next values..., slices...) -> (last values..., stacked slices...)`. The
/// attribute "carried" is the number of values.
inline constexpr std::string_view kLoopEndOp = "inner.Loop";
/// An attribute of kIfOp and kLoopEndOp: within how many subgraphs the node stood in its file.
inline constexpr std::string_view kDepthAttribute = "depth";

/// A Reshape of a constant matrix that is not folded, so that the quantizer can store it.
inline constexpr std::string_view kTableOp = "inner.Table";

/// "inner.LSTM", "inner.GRU" and "inner.RNN" run in one direction, with the time axis first. They
/// take the product of X and W, which a MatMul makes, in the place of both, and R as a matrix.
enum RecurrenceInput : size_t {
  kRecurrenceGates,
  kRecurrenceWeights,
  kRecurrenceBias,
  kRecurrenceLengths,
  kRecurrenceHidden,
  kRecurrenceCell,
  kRecurrencePeepholes,
};

inline bool is_recurrence(const Node& node) {
  return node.op == "inner.LSTM" || node.op == "inner.GRU" || node.op == "inner.RNN";
}

/// For ONNX's operators too.
inline int64_t gate_count(std::string_view op) {
  return op.ends_with("LSTM") ? 4 : op.ends_with("GRU") ? 3 : 1;
}

inline bool is_control_flow(const Node& node) {
  return node.op == kIfOp || node.op == kLoopStartOp || node.op == kLoopEndOp;
}

}  // namespace bitfold
