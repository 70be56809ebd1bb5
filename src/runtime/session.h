#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "runtime/model.h"
#include "runtime/step_info.h"

namespace bitfold {

/// One of ModelOptions::observed, valid during the observer's call.
struct Observation {
  /// Its place in ModelOptions::observed.
  size_t index;
  const Tensor& value;
  /// Whether axis 1 of the graph's value has been moved to the end.
  bool channels_last;
};

/// Called on the thread that called run(), while the pool is free for its use.
using Observer = std::function<void(const Observation&)>;

/// Runs a model, one call at a time. Threads that share a model each have a session.
class Session {
 public:
  /// `pool` must outlive the session.
  Session(Model model, ThreadPool& pool);
  Session(Session&&) noexcept;
  ~Session();

  const Model& model() const;

  /// Takes the inputs in the model's order, and rejects wrong types and shapes. The outputs are
  /// valid until the session's next call. The first call with given shapes makes a plan and packs
  /// weights; later ones allocate nothing, but for loops and for sizes that depend on the data.
  std::span<const Tensor> run(std::span<const Tensor> inputs, const Observer& observer = nullptr);

  /// The steps that run() takes. It runs the model only if they depend on the values of the inputs.
  std::vector<StepInfo> steps(std::span<const Tensor> inputs);

  /// Runs once, and gives the seconds that each of steps() took.
  std::vector<double> time_steps(std::span<const Tensor> inputs);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace bitfold
