#include "quantize/weight_cache.h"

namespace bitfold {

WeightCache::Key WeightCache::key_of(const Layer& layer, const LayerRecipe& recipe) {
  return {layer.output(), recipe.weights, recipe.activations.mode != ActivationMode::kFloat};
}

void WeightCache::prepare(const NameMap<std::vector<LayerRecipe>>& ways) {
  for (const Layer& layer : find_layers(calibration_.graph)) {
    if (!ways.contains(layer.output())) continue;
    for (const LayerRecipe& recipe : ways.at(layer.output())) weights(layer, recipe);
  }
}

const QuantizedWeights& WeightCache::weights(const Layer& layer, const LayerRecipe& recipe) {
  const Key key = key_of(layer, recipe);
  if (entries_.contains(key)) return entries_.at(key);
  const auto moments = calibration_.moments.find(layer.output());
  const LayerInput input{.moments =
                             moments != calibration_.moments.end() ? &moments->second : nullptr};
  return entries_[key] = quantize_weights(layer, recipe.weights, input, pool_);
}

}  // namespace bitfold
