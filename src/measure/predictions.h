#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/tensor.h"

namespace bitfold {

/// What a classifier says of a batch.
struct Predictions {
  /// Which output holds the scores.
  size_t output = 0;
  int64_t classes = 0;
  /// The class with the highest score, for each sample. The first wins a tie.
  std::vector<int64_t> top;
};

/// From the first output that holds one score per class for each of `samples`; absent if none does.
std::optional<Predictions> predictions_of(std::span<const Tensor> outputs, int64_t samples);

}  // namespace bitfold
