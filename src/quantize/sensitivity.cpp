#include "quantize/sensitivity.h"

#include <algorithm>

#include "quantize/apply.h"
#include "quantize/budget.h"
#include "quantize/samples.h"

namespace bitfold {
namespace {

/// As many as keep a probe of every layer to some tens of seconds.
int64_t probe_sample_count(double work, size_t layers) {
  constexpr double kWorkOfAllProbes = 6e11;
  return static_cast<int64_t>(
      std::clamp(kWorkOfAllProbes / (work * static_cast<double>(layers)), 8.0, 128.0));
}

}  // namespace

SensitivityProbe::SensitivityProbe(WeightCache& cache, const Recipe& base, const Budget& budget,
                                   const std::shared_ptr<const Dataset>& samples, double work)
    : cache_(cache),
      recipe_(base),
      budget_(budget),
      samples_(spread_samples(samples, probe_sample_count(work, base.layers.size()))),
      reference_(cache.calibration().graph, *samples_, cache.pool()) {
  recipe_.in_sequence = false;
}

double SensitivityProbe::load(const Layer& layer, const LayerRecipe& recipe) {
  recipe_.layers = {{layer.output(), recipe}};
  return budget_load(budget_, compare(Model(apply_recipe(cache_, recipe_).graph), reference_));
}

}  // namespace bitfold
