// GPTQ (Frantar et al., 2022). Weights are rounded one at a time, and those not yet rounded move to
// cancel the error in the output as far as their inputs are correlated with the rounded one's.
#pragma once

#include <span>
#include <vector>

#include "quantize/input_moments.h"

namespace bitfold {

/// How the rounding error of each column of a block passes to the others.
class ErrorFeedback {
 public:
  /// With `centred`, the mean of the error is left for the bias to cancel.
  ErrorFeedback(const MomentBlock& block, int64_t patches, bool centred);

  /// Takes one row's weights in the block. `round(column, value)` stores the code nearest to
  /// `value`, and returns what that code stands for.
  template <class Round>
  void round_weights(std::span<const float> weights, const Round& round) {
    const size_t width = order_.size();
    for (size_t i = 0; i < width; ++i) pending_[i] = weights[order_[i]];
    for (size_t i = 0; i < width; ++i) {
      const float error = pending_[i] - round(order_[i], pending_[i]);
      const float* shares = &shares_[i * width];
      for (size_t j = i + 1; j < width; ++j) pending_[j] -= error * shares[j];
    }
  }

 private:
  /// The columns, by falling input energy: those that matter most have the most others to help.
  std::vector<int64_t> order_;
  /// As [width, width], in that order.
  std::vector<float> shares_;
  std::vector<float> pending_;
};

}  // namespace bitfold
