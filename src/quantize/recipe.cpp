#include "quantize/recipe.h"

#include <algorithm>
#include <array>

#include "passes/transformer/rules.h"
#include "quantize/target.h"
#include "quantize/tied_weights.h"

namespace bitfold {
namespace {

void check_ranges(const QuantizeOptions& options) {
  const int bits = options.bits.value_or(8);
  if (bits < 1 || bits > 8) bad_input("--bits is {}; give 1 to 8", bits);
  const int act_bits = options.act_bits.value_or(8);
  if ((act_bits < 4 || act_bits > 8) && act_bits != 16 && act_bits != 32) {
    bad_input("--act-bits is {}; give 4 to 8, 16, or 32 for float", act_bits);
  }
  const int64_t group_size = options.group_size.value_or(kDefaultGroupSize);
  if (group_size < 2) bad_input("--group-size is {}; give at least 2", group_size);
}

void check_weight_options(const QuantizeOptions& options, Scheme scheme) {
  if (scheme == Scheme::kFp16 && (options.bits || options.granularity || options.group_size ||
                                  options.affine || options.rounding)) {
    bad_input(
        "--scheme fp16 has no grid; leave out --bits, --granularity, --group-size, --affine and "
        "--rounding");
  }
  if (options.bits == 1 && scheme != Scheme::kKMeans) {
    bad_input("--bits 1 is too few for a linear grid; give 2 to 8, or use --scheme kmeans");
  }
  if (options.affine && scheme == Scheme::kKMeans) {
    bad_input("--affine is for linear grids, and a codebook needs no zero point; leave it out");
  }
  if (options.group_size && options.granularity && options.granularity != Granularity::kGroup) {
    bad_input("--group-size contradicts --granularity; use --granularity group");
  }
}

void check_activation_bits(int bits, Scheme scheme) {
  const auto require = [&](bool holds, std::string_view allowed) {
    if (holds) return;
    bad_input("--act-bits {} contradicts --scheme {}, which takes {}", bits, name_of(scheme),
              allowed);
  };
  if (scheme == Scheme::kStatic) require(bits != 32, "4 to 8, or 16");
  if (scheme == Scheme::kDynamic) require(bits <= 8, "4 to 8");
  if (scheme == Scheme::kWeightOnly || scheme == Scheme::kFp16) require(bits == 32, "only 32");
}

void check_without_data(const QuantizeOptions& options) {
  if (options.scheme == Scheme::kStatic) {
    bad_input(
        "--scheme static needs samples to calibrate on; give --data, or use --scheme dynamic or "
        "weight-only");
  }
  if (options.scheme != Scheme::kDynamic && options.act_bits.value_or(32) != 32) {
    bad_input("--act-bits {} needs samples to calibrate on; give --data, or use --scheme dynamic",
              *options.act_bits);
  }
  if (options.rounding.value_or(Rounding::kNearest) != Rounding::kNearest) {
    bad_input("--rounding other than nearest needs samples to calibrate on; give --data");
  }
}

}  // namespace

Scheme LayerRecipe::scheme() const {
  if (weights.form == WeightForm::kFloat16) return Scheme::kFp16;
  if (weights.form == WeightForm::kCodebook) return Scheme::kKMeans;
  if (activations.mode == ActivationMode::kFloat) return Scheme::kWeightOnly;
  return activations.mode == ActivationMode::kStatic ? Scheme::kStatic : Scheme::kDynamic;
}

bool has_groups(const Layer& layer, int64_t group_size) {
  return layer.group_inputs >= group_size && layer.depth() > group_size;
}

// Groups compute in integers by way of multipliers, for which 7 bits leave no room in an int8.
bool can_be_integers(const Layer& layer, const WeightRecipe& recipe) {
  return recipe.form != WeightForm::kFloat16 &&
         (recipe.granularity != Granularity::kGroup || recipe.bits < 7 ||
          !has_groups(layer, recipe.group_size));
}

LayerRecipe fit_recipe(const Graph& graph, const Layer& layer, LayerRecipe wanted) {
  WeightRecipe& weights = wanted.weights;
  if (is_read_crosswise(graph, layer)) weights.granularity = Granularity::kTensor;
  if (layer.has_irregular_bias() || !layer.has_visible_input() ||
      !can_be_integers(layer, weights)) {
    wanted.activations = kFloatActivations;
  }
  if (wanted.activations.mode == ActivationMode::kStatic && feeds_recurrence(graph, layer)) {
    wanted.activations = {ActivationMode::kDynamic,
                          std::min(wanted.activations.bits, kActivationBits)};
  }
  // The integer kernels of grouped convolutions need each code less its zero point to fit an int8.
  if (layer.groups > 1 && weights.bits == 8 && wanted.activations != kFloatActivations) {
    weights.affine = false;
  }
  // Shared weights are stored once only if each layer rounds them alike.
  if (shares_weights(graph, layer)) weights.rounding = Rounding::kNearest;
  return wanted;
}

LayerRecipe as_computed(const Recipe& recipe, const Layer& layer) {
  LayerRecipe own = recipe.layers.at(layer.output());
  const auto before = recipe.layers.find(layer.input());
  if (layer.is_recurrent() && before != recipe.layers.end() &&
      can_be_integers(layer, own.weights) &&
      before->second.activations.mode == ActivationMode::kDynamic) {
    own.activations = {ActivationMode::kDynamic, kActivationBits};
  }
  return own;
}

Recipe uniform_recipe(const Graph& graph, const LayerRecipe& wanted) {
  Recipe recipe;
  for (const Layer& layer : find_layers(graph)) {
    recipe.layers[layer.output()] = fit_recipe(graph, layer, wanted);
  }
  return recipe;
}

void check_method(const QuantizeOptions& options, bool has_data) {
  const Scheme scheme = pinned_scheme(options, has_data);
  check_ranges(options);
  check_weight_options(options, scheme);
  if (options.act_bits) check_activation_bits(*options.act_bits, scheme);
  if (!has_data) check_without_data(options);
  check_target(options.target, pinned_layer(options, has_data));
}

Scheme pinned_scheme(const QuantizeOptions& options, bool has_data) {
  if (options.scheme != Scheme::kAuto) return options.scheme;
  if (options.bits == 1) return Scheme::kKMeans;
  return options.act_bits.value_or(has_data ? 8 : 32) == 32 ? Scheme::kWeightOnly : Scheme::kStatic;
}

LayerRecipe pinned_layer(const QuantizeOptions& options, bool has_data) {
  const Scheme scheme = pinned_scheme(options, has_data);
  if (scheme == Scheme::kFp16) return kFloat16Layer;
  const WeightRecipe weights{
      .form = scheme == Scheme::kKMeans ? WeightForm::kCodebook : WeightForm::kLinear,
      .bits = options.bits.value_or(8),
      .granularity = options.granularity.value_or(options.group_size ? Granularity::kGroup
                                                                     : Granularity::kChannel),
      .group_size = options.group_size.value_or(kDefaultGroupSize),
      .affine = options.affine,
      .rounding = options.rounding.value_or(has_data ? Rounding::kGptq : Rounding::kNearest)};
  const int bits = options.act_bits.value_or(kActivationBits);
  if (scheme == Scheme::kDynamic) return {weights, {ActivationMode::kDynamic, bits}};
  if (scheme == Scheme::kWeightOnly || bits == 32 || !has_data) return {weights, kFloatActivations};
  return {weights, {ActivationMode::kStatic, bits}};
}

Recipe pinned_recipe(const Graph& graph, const QuantizeOptions& options, bool has_data) {
  constexpr int64_t kSmallShare = 1000;
  check_method(options, has_data);
  Recipe recipe = uniform_recipe(graph, pinned_layer(options, has_data));
  recipe.calibrator = options.calibrator;
  recipe.target = options.target;

  const std::vector<Layer> layers = find_layers(graph);
  int64_t total = 0;
  for (const Layer& layer : layers) total += layer.weights->size();
  for (const Layer& layer : layers) {
    if (layer.weights->size() * kSmallShare >= total) continue;
    WeightRecipe& weights = recipe.layers.at(layer.output()).weights;
    ActivationRecipe& activations = recipe.layers.at(layer.output()).activations;
    if (weights.bits < 8)
      weights = fit_recipe(graph, layer, {{.rounding = weights.rounding}}).weights;
    activations.bits = std::max(activations.bits, kActivationBits);
  }
  // Tokens differ so much in size that no fixed range suits them all, and measuring one costs
  // little.
  if (options.scheme == Scheme::kAuto && options.target == Target::kCpu && has_attention(graph)) {
    for (const Layer& layer : layers) {
      ActivationRecipe& activations = recipe.layers.at(layer.output()).activations;
      if (layer.weights->rank() == 2 && activations.on_bytes())
        activations.mode = ActivationMode::kDynamic;
    }
  }
  for (auto& entry : recipe.layers) {
    entry.second.weights.code_bits = code_bits_on(options.target);
    if (!runs_well_on(options.target, entry.second)) entry.second.activations = kFloatActivations;
  }
  return recipe;
}

std::string_view name_of(Scheme scheme) {
  constexpr std::array kNames{"auto", "static", "dynamic", "weight-only", "kmeans", "fp16"};
  return kNames[static_cast<size_t>(scheme)];
}

}  // namespace bitfold
