// A plan is a model specialised to the shapes of its inputs. Whatever follows from shapes and
// constants alone is computed while planning; the rest is a list of steps over an arena.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "ops/operator.h"
#include "runtime/model.h"
#include "runtime/step_info.h"

namespace bitfold {

/// Where a value's elements are during a call.
struct Place {
  enum class Kind { kAbsent, kConstant, kInput, kArena };

  Kind kind = Kind::kAbsent;
  /// Which input of the model, or how many bytes into the arena; while planning, which block.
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

struct Plan {
  std::vector<PlannedStep> steps;
  std::vector<Place> outputs;
  int64_t arena_bytes = 0;
  /// The values that were computed while planning.
  std::deque<Tensor> constants;
};

/// The plan points into `model`, which must outlive it.
Plan make_plan(const Model& model, std::span<const Tensor> inputs, int threads);

}  // namespace bitfold
