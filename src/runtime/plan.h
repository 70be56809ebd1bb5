// A plan is a model specialised to the shapes of its inputs. Whatever follows from shapes and
// constants alone is computed while planning; the rest is a list of steps over an arena.
//
// Most models need one plan for a call. A plan ends early at a condition or a size that only
// running reveals, and at each end of a loop. The next one starts there, specialised to what was
// revealed.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "ops/operator.h"
#include "runtime/listing.h"
#include "runtime/model.h"
#include "runtime/step_info.h"

namespace bitfold {

/// Where a value's elements are during a call.
struct Place {
  enum class Kind { kAbsent, kConstant, kInput, kArena };

  Kind kind = Kind::kAbsent;
  /// Which slot, or how many bytes into the arena; while planning, which block.
  int64_t index = 0;
  const Tensor* constant = nullptr;
  ValueType type;

  int64_t bytes() const { return byte_count(type.dtype, type.shape()); }
};

struct PlannedStep {
  const Node* node;
  /// With no `run`, the step shows its input to the observer.
  Step step;
  std::vector<Place> inputs;
  std::vector<Place> outputs;
  /// What it computes: one layer, or several that run strip by strip. None if it only observes.
  std::vector<StepInfo> layers;
  int64_t scratch_offset = 0;
};

/// What a slot held when a plan was made. A value that was not known has only its type and shape.
struct Assumption {
  size_t slot;
  Slot content;
};

struct Plan {
  std::vector<Assumption> assumptions;
  std::vector<PlannedStep> steps;
  /// The instruction that it could not plan, or their number.
  size_t end = 0;
  /// Those of the model; or, if the plan ends early, one for each of the slots that it hands on.
  std::vector<Place> outputs;
  std::vector<std::pair<size_t, Known>> handed_on;
  int64_t arena_bytes = 0;
  /// The values that were computed while planning.
  std::deque<Tensor> constants;
};

/// Plans from the instruction at `start` on, for the threads of `pool`, which also pack the
/// weights. The plan points into `model`, which must outlive it.
Plan make_plan(const Model& model, size_t start, std::span<const Slot> slots, ThreadPool& pool);

}  // namespace bitfold
