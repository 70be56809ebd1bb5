// Spends what is left of the budget on ways that are faster but round more: Winograd's convolution,
// operands of 7 bits, whose products the runtime can pair, and 4-bit weights where memory binds.
#pragma once

#include <functional>

#include "quantize/attempt.h"

namespace bitfold {

/// A recipe that fits, and how to try others.
struct AlgorithmSearch {
  WeightCache& cache;
  const Recipe& direct;
  /// Of `direct`, on the steering samples.
  double load;
  Budget budget;
  std::shared_ptr<const Dataset> steering;
  /// The batch size to suit.
  int64_t batch;
  bool allows_winograd;
  bool may_choose_bits;
  /// Builds a recipe, and gives its load on the steering samples.
  std::function<double(const Recipe&)> measure;
  const Progress& progress;
};

/// The recipes that were found to fit and are faster than the direct one, the fastest first.
std::vector<Recipe> faster_recipes(const AlgorithmSearch& search);

}  // namespace bitfold
