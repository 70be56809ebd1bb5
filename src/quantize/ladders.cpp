#include "quantize/ladders.h"

#include <algorithm>

#include "quantize/target.h"

namespace bitfold {
namespace {

/// Of the load of 8-bit rounding, what is left at 16 bits. fp16 has three more bits than int8 for
/// the largest weights, and more for the others.
constexpr double kLeftByFloat16 = 1.0 / 256;
constexpr double kLeftBySixteenBits = 1.0 / 65536;

/// The load of one layer as the options have it, by its cause.
struct LayerLoad {
  double weights = 0;
  double activations = 0;
  /// Of the activations, if they were dynamic. Absent if that was not worth measuring.
  std::optional<double> dynamic;
};

LayerRecipe with_activations(LayerRecipe recipe, ActivationRecipe activations) {
  recipe.activations = activations;
  return recipe;
}

LayerRecipe as_dynamic(const LayerRecipe& recipe) {
  return with_activations(recipe, {ActivationMode::kDynamic, recipe.activations.bits});
}

std::string blame(std::string_view culprit, int bits, double load) {
  constexpr double kMany = 10;
  const std::string amount = load < kMany ? fmt::format("{:.0f}% of", std::max(100 * load, 1.0))
                                          : fmt::format("{:.2g} times", load);
  return fmt::format("{}-bit {} would add {} the allowed error", bits, culprit, amount);
}

/// Calls `visit(index)` for each layer, and shows how far that is.
template <class Visit>
void probe_layers(const LadderSource& source, std::string_view stage, const Visit& visit) {
  const int64_t count = std::ssize(source.layers);
  source.progress(stage, 0, count);
  for (int64_t i = 0; i < count; ++i) {
    visit(i);
    source.progress(stage, i + 1, count);
  }
}

/// One run for a layer that hardly matters, and two more to tell the causes apart where it does.
LayerLoad measure_causes(const LadderSource& source, const Layer& layer) {
  const LayerRecipe& recipe = source.start.layers.at(layer.output());
  const double whole = source.probe.load(layer, recipe);
  if (recipe.activations == kFloatActivations) return {.weights = whole};
  const double negligible = 0.25 / static_cast<double>(source.layers.size());
  if (whole < negligible) return {whole / 2, whole / 2};

  const double weights =
      std::min(source.probe.load(layer, with_activations(recipe, kFloatActivations)), whole);
  LayerLoad load{weights, whole - weights};
  if (recipe.activations.on_bytes() && load.activations >= negligible &&
      runs_well_on(source.options.target, as_dynamic(recipe))) {
    load.dynamic = std::max(source.probe.load(layer, as_dynamic(recipe)) - weights, 0.0);
  }
  return load;
}

std::vector<LayerLoad> measure_all_causes(const LadderSource& source) {
  std::vector<LayerLoad> loads;
  probe_layers(source, "Measuring sensitivity", [&](int64_t i) {
    // A layer with this much will be raised. Kept, it would hide any rounding that it shares with
    // a later layer, which stays when only the first is raised.
    constexpr double kSureToRise = 0.3;
    const Layer& layer = source.layers[i];
    const LayerLoad& load = loads.emplace_back(measure_causes(source, layer));
    if (load.weights + load.activations < kSureToRise)
      source.probe.keep(layer, source.start.layers.at(layer.output()));
  });
  source.probe.reset();
  return loads;
}

double time_among_int8(const LayerWork& work, const LayerRecipe& recipe) {
  return layer_time(work, recipe) + (recipe.activations.on_bytes() ? 0 : crossing_time(work));
}

/// The ways to take a layer's input, with the load of the activations alone.
Ladder activation_ladder(const LadderSource& source, size_t index, const LayerLoad& load) {
  const LayerRecipe& start = source.start.layers.at(source.layers[index].output());
  Ladder ladder;
  const auto add = [&](const LayerRecipe& recipe, double left) {
    if (!runs_well_on(source.options.target, recipe)) return;
    ladder.push_back(
        {recipe, time_among_int8(source.work[index], recipe), left,
         ladder.empty() ? "" : blame("activations", start.activations.bits, load.activations)});
  };
  add(start, load.activations);
  if (load.dynamic) add(as_dynamic(start), *load.dynamic);
  if (source.options.act_bits || start.activations == kFloatActivations) return ladder;
  if (start.activations.mode == ActivationMode::kStatic) {
    add(with_activations(start, {ActivationMode::kStatic, 16}),
        load.activations * kLeftBySixteenBits);
  }
  add(with_activations(start, kFloatActivations), 0);
  return ladder;
}

/// Adds fp16 and float, if the options allow them. `load` is that of 8-bit weights.
void add_float_rungs(Ladder& ladder, const QuantizeOptions& options, double load, double half_cost,
                     double full_cost) {
  if (options.bits || options.act_bits.value_or(32) != 32) return;
  const std::string reason = blame("weights", 8, load);
  ladder.push_back({kFloat16Layer, half_cost, load * kLeftByFloat16, reason});
  ladder.push_back({std::nullopt, full_cost, 0, reason});
}

std::vector<Rung> settle_activations(const LadderSource& source) {
  constexpr double kShare = 0.25;
  const auto count = static_cast<double>(source.layers.size());
  const std::vector<LayerLoad> loads =
      source.start_load <= kShare
          ? std::vector(source.layers.size(), LayerLoad{.activations = source.start_load / count})
          : measure_all_causes(source);
  std::vector<Ladder> ladders;
  for (size_t i = 0; i < loads.size(); ++i) {
    ladders.push_back(activation_ladder(source, i, loads[i]));
  }
  return allocate_rungs(ladders, kShare);
}

/// Codebooks are the more accurate at few bits. Linear grids have no table to store, which counts
/// at many bits and in small layers.
std::vector<LayerRecipe> narrow_ways(const Layer& layer, LayerRecipe recipe) {
  constexpr int kWidestCodebook = 4;
  constexpr int64_t kSmallLayer = 4096;
  std::vector<LayerRecipe> ways;
  for (int bits = 1; bits <= 8; ++bits) {
    recipe.weights.bits = bits;
    const bool codebook = bits <= kWidestCodebook && !recipe.weights.affine;
    if (codebook) ways.emplace_back(recipe).weights.form = WeightForm::kCodebook;
    if (bits > 1 && (!codebook || layer.weights->size() <= kSmallLayer)) ways.push_back(recipe);
  }
  return ways;
}

/// The load for each unit of QuantizedWeights::output_error. One run measures it, at a width whose
/// error is near those that are chosen, but small enough to pass through the model linearly.
double weight_sensitivity(const LadderSource& source, const Layer& layer,
                          const std::vector<LayerRecipe>& ways, double activation_load) {
  constexpr double kMostError = 0.02;
  const auto error_of = [&](const LayerRecipe& way) {
    return source.cache.weights(layer, way).output_error;
  };
  const auto way = std::find_if(ways.begin(), ways.end() - 1, [&](const LayerRecipe& other) {
    return error_of(other) <= kMostError;
  });
  const double load = source.probe.load(layer, *way);
  const double of_weights = std::max(load - activation_load, load / 2);
  // An exact way tells nothing, so the others must count as harmful.
  constexpr double kLeast = 1e-12;
  return (of_weights + kLeast) / (error_of(*way) + kLeast * kLeast);
}

}  // namespace

std::vector<Ladder> speed_ladders(const LadderSource& source) {
  const std::vector<LayerLoad> loads = measure_all_causes(source);
  std::vector<Ladder> ladders;
  for (size_t i = 0; i < loads.size(); ++i) {
    Ladder& ladder = ladders.emplace_back(activation_ladder(source, i, loads[i]));
    for (Rung& rung : ladder) rung.load += loads[i].weights;
    // Float compute takes about as long from any weights, so the smaller ones count as cheaper.
    const double packed = time_among_int8(source.work[i], kFloat16Layer);
    add_float_rungs(ladder, source.options, loads[i].weights, 1.1 * packed, 1.2 * packed);
    if (loads[i].weights >= loads[i].activations) continue;
    for (size_t rung = 2; rung < ladder.size(); ++rung) ladder[rung].reason = ladder[1].reason;
  }
  return ladders;
}

std::vector<Ladder> size_ladders(const LadderSource& source) {
  const std::vector<Rung> activations = settle_activations(source);
  NameMap<std::vector<LayerRecipe>> ways;
  for (size_t i = 0; i < activations.size(); ++i) {
    const Layer& layer = source.layers[i];
    ways[layer.output()] = narrow_ways(layer, activations[i].recipe.value_or(LayerRecipe{}));
  }
  source.cache.prepare(ways);
  // A small layer is nearly free to store in float, but leaving integers should have to earn more.
  double price = 0;
  for (const Layer& layer : source.layers)
    price += static_cast<double>(layer.weights->size()) / 200;

  std::vector<Ladder> ladders;
  probe_layers(source, "Measuring sensitivity", [&](int64_t i) {
    const Layer& layer = source.layers[i];
    const Rung& input = activations[i];
    const double sensitivity =
        weight_sensitivity(source, layer, ways.at(layer.output()), input.load);
    Ladder& ladder = ladders.emplace_back();
    for (const LayerRecipe& way : ways.at(layer.output())) {
      const QuantizedWeights& weights = source.cache.weights(layer, way);
      ladder.push_back({way, static_cast<double>(weights.bytes),
                        input.load + sensitivity * weights.output_error, input.reason});
    }
    const auto bytes = static_cast<double>(layer.weights->bytes());
    add_float_rungs(ladder, source.options, ladder.back().load - input.load, price + bytes / 2,
                    price + bytes);
    std::ranges::stable_sort(ladder, {}, &Rung::cost);
  });
  return ladders;
}

}  // namespace bitfold
