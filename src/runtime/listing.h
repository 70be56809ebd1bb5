// The order in which a lowered graph runs, with the jumps that its branches and loops need. Each
// value has a slot, in which it passes from one plan to the next.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace bitfold {

/// Stands for a value that is left out.
inline constexpr size_t kNoSlot = SIZE_MAX;

struct Instruction {
  enum class Kind {
    kNode,
    /// Each opens a branch of an If, and goes to `jump` if the other one is taken.
    kThen,
    kElse,
    /// Hands on the results of the branch that was taken.
    kJoin,
    /// For each, `jump` is the other one.
    kLoopStart,
    kLoopEnd,
  };

  Kind kind;
  /// Its index in the graph.
  size_t node;
  size_t jump = 0;
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
};

/// It points into the graph, which must not change.
struct Listing {
  explicit Listing(const Graph& graph);

  std::vector<Instruction> instructions;
  /// The graph's inputs have the first slots, in their order.
  std::vector<size_t> outputs;
  /// For each slot, its value if that is a constant of the graph, else null.
  std::vector<const Tensor*> constants;
  /// For each slot, the last instruction that reads it; past them all for an output.
  std::vector<size_t> last_reads;
};

/// How early a value is known.
enum class Known {
  /// Only by running.
  kNo,
  /// While planning, from the shapes of inputs and the branches taken.
  kToPlan,
  /// From the graph's constants alone.
  kAlways,
};

struct Slot {
  Tensor value;
  Known known = Known::kNo;
};

}  // namespace bitfold
