#pragma once

#include <memory>

#include "measure/reference.h"
#include "quantize/weight_cache.h"

namespace bitfold {

/// Measures what one layer's rounding does to the model's outputs, by running the float model with
/// just that layer quantized.
class SensitivityProbe {
 public:
  /// It uses fewer of `samples` for a model with many layers and much `work`, that of one call.
  SensitivityProbe(WeightCache& cache, const Recipe& base, const Budget& budget,
                   const std::shared_ptr<const Dataset>& samples, double work);

  /// The budget_load() of a layer of the cache's calibration, treated so.
  double load(const Layer& layer, const LayerRecipe& recipe);

 private:
  WeightCache& cache_;
  Recipe recipe_;
  Budget budget_;
  std::shared_ptr<const Dataset> samples_;
  Reference reference_;
};

}  // namespace bitfold
