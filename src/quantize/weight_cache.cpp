#include "quantize/weight_cache.h"

#include <algorithm>

#include "graph/scopes.h"
#include "quantize/calibrators.h"
#include "quantize/layer_walk.h"

namespace bitfold {
namespace {

bool can_feed_back(const Layer& layer, const LayerRecipe& recipe) {
  return layer.has_visible_input() && recipe.weights.form != WeightForm::kFloat16 &&
         uses_gptq(recipe.weights.rounding);
}

/// With more bits, the narrow blocks of the calibration leave too little error to be worth a walk.
bool needs_wide_moments(const Layer& layer, const LayerRecipe& recipe) {
  return can_feed_back(layer, recipe) && recipe.weights.bits <= 4;
}

/// A walk cuts the graph before each layer, which a branch or a loop does not allow.
bool can_walk(const Calibration& calibration) {
  return calibration.data != nullptr && !has_control_flow(calibration.graph);
}

}  // namespace

WeightCache::Key WeightCache::key_of(const Layer& layer, const LayerRecipe& recipe) {
  return {layer.output(), recipe.weights, recipe.activations.mode != ActivationMode::kFloat};
}

LayerInput WeightCache::input_of(const Layer& layer) const {
  // The scale itself depends on the rest of a recipe, but is hardly ever below this.
  constexpr float kScaleMargin = 4;
  LayerInput input{.shares_weights = shares_weights(calibration_.graph, layer)};
  if (calibration_.histograms.contains(layer.input())) {
    const Range range = choose_range(calibration_.histograms.at(layer.input()),
                                     Calibrator::kPercentile, kActivationGrid);
    input.scale = choose_affine(range, kActivationGrid).scale / kScaleMargin;
  }
  if (calibration_.moments.contains(layer.output())) {
    input.moments = &calibration_.moments.at(layer.output());
  }
  return input;
}

void WeightCache::prepare(const NameMap<std::vector<LayerRecipe>>& ways) {
  constexpr std::string_view kStage = "Rounding weights";
  std::optional<LayerWalk> walk;
  if (can_walk(calibration_)) walk.emplace(calibration_.graph, *calibration_.data, pool_);
  int64_t done = 0;
  progress_(kStage, done, std::ssize(ways));
  for (const Layer& layer : find_layers(calibration_.graph)) {
    if (!ways.contains(layer.output())) continue;
    std::vector<LayerRecipe> missing = ways.at(layer.output());
    std::erase_if(missing, [&](const auto& way) { return entries_.contains(key_of(layer, way)); });
    if (!missing.empty()) {
      LayerInput input = input_of(layer);
      InputMoments wide;
      const auto is_narrow = [&](const auto& way) { return !needs_wide_moments(layer, way); };
      if (walk && !std::ranges::all_of(missing, is_narrow)) {
        wide = walk->observe(layer);
        input.moments = &wide;
      }
      const WeightQuantizer quantizer(layer, input, pool_);
      for (const LayerRecipe& way : missing) {
        const Key key = key_of(layer, way);
        if (!entries_.contains(key)) entries_[key] = quantizer.quantize(way);
      }
    }
    progress_(kStage, ++done, std::ssize(ways));
  }
}

const QuantizedWeights& WeightCache::weights(const Layer& layer, const LayerRecipe& recipe) {
  const Key key = key_of(layer, recipe);
  if (entries_.contains(key)) return entries_.at(key);
  return entries_[key] = WeightQuantizer(layer, input_of(layer), pool_).quantize(recipe);
}

NameMap<QuantizedWeights> WeightCache::weights(const Recipe& recipe) {
  constexpr std::string_view kStage = "Fitting layers";
  std::vector<Layer> layers = find_layers(calibration_.graph);
  std::erase_if(layers,
                [&](const Layer& layer) { return !recipe.layers.contains(layer.output()); });
  const auto is_coarse = [&](const Layer& layer) {
    return needs_wide_moments(layer, recipe.layers.at(layer.output()));
  };
  NameMap<QuantizedWeights> result;
  if (!recipe.in_sequence || !can_walk(calibration_) || std::ranges::none_of(layers, is_coarse)) {
    for (const Layer& layer : layers) {
      result[layer.output()] = weights(layer, recipe.layers.at(layer.output()));
    }
    return result;
  }

  // After the first coarse layer, even those with many bits have errors to make up for.
  LayerWalk walk(calibration_.graph, *calibration_.data, pool_);
  bool drifted = false;
  progress_(kStage, 0, std::ssize(layers));
  for (const Layer& layer : layers) {
    const LayerRecipe& way = recipe.layers.at(layer.output());
    QuantizedWeights& fitted = result[layer.output()];
    drifted = drifted || is_coarse(layer);
    if (drifted && can_feed_back(layer, way)) {
      const InputMoments moments = walk.observe(layer);
      LayerInput input = input_of(layer);
      input.moments = &moments;
      fitted = WeightQuantizer(layer, input, pool_).quantize(way);
    } else {
      fitted = weights(layer, way);
    }
    walk.replace(layer, fitted);
    progress_(kStage, std::ssize(result), std::ssize(layers));
  }
  return result;
}

QuantParams WeightCache::activation_params(const std::string& value, Calibrator calibrator,
                                           int bits) {
  const std::tuple key(value, calibrator, bits);
  std::unique_lock lock(params_mutex_);
  if (const auto found = params_.find(key); found != params_.end()) return found->second;
  lock.unlock();
  const QuantParams params =
      choose_activation_params(calibration_.histograms.at(value), calibrator, bits);
  lock.lock();
  return params_[key] = params;
}

}  // namespace bitfold
