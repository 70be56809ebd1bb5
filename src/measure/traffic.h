// The memory limit of a step: the bytes that it touches, over the rate at which they can be read.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "runtime/model.h"
#include "runtime/step_info.h"

namespace bitfold {

/// In bytes. A value whose size only running reveals counts as empty.
struct Traffic {
  int64_t weights = 0;
  /// Its other inputs, and its outputs.
  int64_t values = 0;
};

/// For each of `steps`, which are those of the model on these inputs.
std::vector<Traffic> traffic_of(const Model& model, std::span<const Tensor> inputs,
                                std::span<const StepInfo> steps);

/// For each step, at bandwidths that it measures on all threads. A step's values may still be in a
/// cache that holds them, but its weights only in one that holds those of every step.
std::vector<double> least_seconds_to_move(std::span<const Traffic> steps, ThreadPool& pool);

}  // namespace bitfold
