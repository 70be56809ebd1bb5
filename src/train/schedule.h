// The learning rate of each step, and what the losses say of it.
#pragma once

#include <cstdint>
#include <vector>

#include "base/tensor.h"

namespace bitfold {

/// In each cycle the rate rises in a straight line, and then falls to zero along a cosine.
class Schedule {
 public:
  /// `cycles` are their lengths in steps. If `adapts`, long cycles peak higher, and a loss that
  /// rises well above where it started lowers the peak.
  Schedule(std::vector<int64_t> cycles, double peak, bool adapts);

  /// The steps that were recorded.
  int64_t step() const { return static_cast<int64_t>(state_.values<double>()[0]); }
  /// Those since the last start.
  int64_t steps_taken() const;
  double rate() const;
  /// Ends a step. False if the first steps have done so much harm that the model should return to
  /// its start, for a lower rate. Fails if training has diverged.
  bool record(double loss);
  /// The mean over the last few steps.
  double recent_loss() const;

  /// All that record() changes, shared.
  Tensor state() const { return state_; }

 private:
  std::vector<int64_t> cycles_;
  double peak_;
  bool adapts_;
  Tensor state_;
};

/// Cycles that make up `epochs`, each twice as long as the last, so that the first end early.
std::vector<int64_t> doubling_cycles(int64_t epochs);

}  // namespace bitfold
