#pragma once

#include <memory>
#include <optional>

#include "measure/reference.h"
#include "quantize/weight_cache.h"

namespace bitfold {

/// Measures what one layer's rounding does to the model's outputs, by running the model with and
/// without it. The layers after it are in float, so nothing else is rounded differently.
class SensitivityProbe {
 public:
  /// It uses fewer of `samples` for a model with many layers and many `macs` in one call.
  SensitivityProbe(WeightCache& cache, const Recipe& base, const Budget& budget,
                   const std::shared_ptr<const Dataset>& samples, double macs);

  /// The budget_load() of a layer of the cache's calibration, treated so.
  double load(const Layer& layer, const LayerRecipe& recipe);

  /// Leaves a layer quantized while later ones are measured. Their loads then include the rounding
  /// in between, which happens only where both ends compute in integers.
  void keep(const Layer& layer, const LayerRecipe& recipe);
  /// Returns every layer to float.
  void reset();

 private:
  WeightCache& cache_;
  Recipe recipe_;
  Budget budget_;
  std::shared_ptr<const Dataset> samples_;
  /// Of the layers that are kept; made when it is needed.
  std::optional<Reference> reference_;
};

}  // namespace bitfold
