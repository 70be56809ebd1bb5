#include "quantize/sensitivity.h"

#include <algorithm>

#include "quantize/apply.h"
#include "quantize/budget.h"
#include "quantize/samples.h"

namespace bitfold {
namespace {

/// As many as keep a probe of every layer to some tens of seconds.
int64_t probe_sample_count(double macs, size_t layers) {
  constexpr double kMacsOfAllProbes = 6e11;
  return static_cast<int64_t>(std::clamp(
      kMacsOfAllProbes / (std::max(macs, 1.0) * static_cast<double>(layers)), 8.0, 128.0));
}

}  // namespace

SensitivityProbe::SensitivityProbe(WeightCache& cache, const Recipe& base, const Budget& budget,
                                   const std::shared_ptr<const Dataset>& samples, double macs)
    : cache_(cache),
      recipe_(base),
      budget_(budget),
      samples_(spread_samples(samples, probe_sample_count(macs, base.layers.size()))) {
  recipe_.in_sequence = false;
  reset();
}

double SensitivityProbe::load(const Layer& layer, const LayerRecipe& recipe) {
  if (!reference_)
    reference_.emplace(apply_recipe(cache_, recipe_).graph, *samples_, cache_.pool());
  Recipe probed = recipe_;
  probed.layers[layer.output()] = recipe;
  return budget_load(budget_, compare(apply_recipe(cache_, probed).graph, *reference_));
}

void SensitivityProbe::keep(const Layer& layer, const LayerRecipe& recipe) {
  recipe_.layers[layer.output()] = recipe;
  reference_.reset();
}

void SensitivityProbe::reset() {
  recipe_.layers.clear();
  reference_.reset();
}

}  // namespace bitfold
