#include "quantize/algorithms.h"

#include <algorithm>
#include <map>

#include "ops/inference.h"
#include "ops/linear/layout.h"
#include "quantize/allocation.h"
#include "quantize/cost_model.h"
#include "quantize/sensitivity.h"

namespace bitfold {
namespace {

bool can_use_winograd(const Layer& layer, const LayerRecipe& recipe) {
  const Node& node = *layer.node;
  const Shape ones{1, 1};
  return node.op == "Conv" && layer.groups == 1 && layer.weights->rank() == 4 &&
         layer.weights->shape()[2] == 3 && layer.taps == 9 &&
         node.get<Shape>("strides", ones) == ones && node.get<Shape>("dilations", ones) == ones &&
         recipe.activations == ActivationRecipe{} && recipe.weights.bits == 8 &&
         !recipe.weights.affine;
}

/// With a spare bit on both sides, the runtime pairs the products. The weights stay int8 in the
/// file.
LayerRecipe with_spare_bit(LayerRecipe recipe) {
  recipe.weights.code_bits = recipe.activations.bits = 7;
  return recipe;
}

bool can_pair(const Graph& graph, const Layer& layer, const LayerRecipe& recipe,
              const LayerWork& work) {
  const auto rows = static_cast<int64_t>(work.outputs) / layer.outputs;
  return layer.has_visible_input() && layer.groups == 1 && layer.group_inputs % 8 == 0 &&
         suits_paired_products(rows, layer.depth(), layer.outputs) &&
         recipe.activations.bits == 8 &&
         recipe.weights == WeightRecipe{.rounding = recipe.weights.rounding} &&
         !shares_weights(graph, layer) && !feeds_recurrence(graph, layer);
}

/// A product with few rows waits for its weights, so fewer bytes of them are quicker.
bool can_halve_weights(const Graph& graph, const Layer& layer, const LayerRecipe& recipe) {
  constexpr int64_t kCachedWeights = int64_t{1} << 20;
  return layer.has_visible_input() && layer.weights->size() >= kCachedWeights &&
         layer.depth() % 4 == 0 && recipe.activations.bits == 8 &&
         recipe.weights == WeightRecipe{.rounding = recipe.weights.rounding} &&
         !shares_weights(graph, layer);
}

LayerRecipe with_four_bits(LayerRecipe recipe) {
  recipe.weights.form = WeightForm::kCodebook;
  recipe.weights.bits = 4;
  return recipe;
}

class AlgorithmChooser {
 public:
  explicit AlgorithmChooser(const AlgorithmSearch& search) : search_(search) {
    const Graph& graph = search.cache.calibration().graph;
    const std::vector<Tensor> inputs = first_sample(*search.steering, search.cache.pool()).inputs;
    const NameMap<ValueType> types = infer_types(graph, inputs);
    const std::vector<LayerWork> works = layer_work(graph, inputs);
    all_layers_ = find_layers(graph);
    for (size_t i = 0; i < works.size(); ++i) {
      const Layer& layer = all_layers_[i];
      const LayerWork work = works[i].times(search.batch);
      macs_ += works[i].macs;
      const auto found = search.direct.layers.find(layer.output());
      const std::optional<LayerRecipe> recipe =
          found != search.direct.layers.end() ? std::optional(found->second) : std::nullopt;
      total_time_ += layer_time(work, recipe) + waiting_time(layer, work, 8);
      const ValueType& output = types.at(layer.output());
      if (!recipe || !output.is_concrete()) continue;
      const bool transforms = search.allows_winograd && can_use_winograd(layer, *recipe);
      Shape shape = output.shape();
      if (transforms && shape[0] == 1) shape[0] = search.batch;
      Ladder ladder{{recipe, transforms ? convolution_time(layer, shape, 0)
                                        : layer_time(work, recipe) + waiting_time(layer, work, 8)}};
      if (search.may_choose_bits && can_pair(graph, layer, *recipe, work))
        offer(ladder, with_spare_bit(*recipe), paired_time(layer, work, *recipe));
      for (int side = 2; transforms && side <= 4; side += 2) {
        offer(ladder, {recipe->weights, recipe->activations, side},
              convolution_time(layer, shape, side));
      }
      if (search.may_choose_bits && ladder.size() == 1 &&
          can_halve_weights(graph, layer, *recipe)) {
        offer(ladder, with_four_bits(*recipe),
              layer_time(work, recipe) + waiting_time(layer, work, 4));
      }
      if (ladder.size() == 1) continue;
      layers_.push_back(layer);
      ladders_.push_back(std::move(ladder));
    }
  }

  std::vector<Recipe> run() {
    constexpr int kTrials = 4;
    // A slight gain repays neither the noise, nor the memory of transformed weights.
    constexpr double kLeastGain = 0.04;
    // Four bits add so much noise that each such layer has to gain that much by itself.
    for (Ladder& ladder : ladders_) {
      const bool halves = ladder[0].recipe.value().weights.bits == 4;
      if (halves && ladder.back().cost - ladder[0].cost < kLeastGain * total_time_)
        ladder.erase(ladder.begin());
    }
    double gain = 0;
    for (const Ladder& ladder : ladders_) gain += ladder.back().cost - ladder.front().cost;
    if (gain < kLeastGain * total_time_) return {};
    std::vector<Layer> transformed;
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (ladders_[i][0].recipe.value().winograd_side > 0) transformed.push_back(layers_[i]);
    }
    if (!transformed.empty()) search_.cache.observe_taps(transformed);
    Allocation allocation = allocate_rungs(ladders_, 0);
    double load = try_allocation(allocation);
    if (load <= 1) return fitting();

    measure_rungs();
    double predicted = total_load(allocate_rungs(ladders_, INFINITY));
    for (int trial = 0; trial < kTrials && (load > 1 || load < kCloseEnough); ++trial) {
      const double measured = std::max(load - search_.load, 1e-6);
      allocation = allocate_rungs(ladders_, predicted * (kAim - search_.load) / measured /
                                                (load > 1 ? 1 + trial / 8.0 : 1));
      if (total_load(allocation) == 0 || total_load(allocation) == predicted) break;
      predicted = total_load(allocation);
      load = try_allocation(allocation);
    }
    return fitting();
  }

 private:
  static constexpr double kCloseEnough = 0.85;
  static constexpr double kAim = 0.95;

  /// Ways come in the order of their noise, so one stands on the ladder only if it is clearly
  /// faster.
  static void offer(Ladder& ladder, const LayerRecipe& recipe, double time) {
    constexpr double kClearly = 0.9;
    if (time < kClearly * ladder[0].cost) ladder.insert(ladder.begin(), {recipe, time});
  }

  /// Layers that share an input round it once, so it has a spare bit for all of them or for none.
  Recipe with_shared_inputs_alike(Recipe recipe) const {
    const Placement placement = place_quantizers(search_.cache.calibration().graph, recipe);
    const auto rounded = [&](const Layer& layer) {
      const auto owner = placement.quantized.find(layer.input());
      return owner != placement.quantized.end() ? owner->second : layer.input();
    };
    NameSet wide;
    for (const Layer& layer : all_layers_) {
      const auto own = recipe.layers.find(layer.output());
      if (own != recipe.layers.end() && own->second.activations.bits == 8)
        wide.insert(rounded(layer));
    }
    for (const Layer& layer : layers_) {
      LayerRecipe& own = recipe.layers.at(layer.output());
      if (own.activations.bits < 8 && wide.contains(rounded(layer)))
        own = search_.direct.layers.at(layer.output());
    }
    return recipe;
  }

  /// The load of each way against the direct one, with all other layers in float.
  void measure_rungs() {
    constexpr std::string_view kStage = "Choosing algorithms";
    SensitivityProbe probe(search_.cache, search_.direct, search_.budget, search_.steering, macs_);
    for (size_t i = 0; i < layers_.size(); ++i) {
      search_.progress(kStage, static_cast<int64_t>(i), std::ssize(layers_));
      if (ladders_[i].size() == 1) continue;
      probe.keep(layers_[i], ladders_[i].back().recipe.value());
      for (Rung& rung : std::span(ladders_[i]).first(ladders_[i].size() - 1)) {
        // Against 8 bits, 7 show five parts of noise, but add only three.
        const double share = rung.recipe.value().activations.bits < 8 ? 0.6 : 1;
        rung.load = share * probe.load(layers_[i], rung.recipe.value()) + 1e-9;
      }
      probe.reset();
    }
    search_.progress(kStage, std::ssize(layers_), std::ssize(layers_));
  }

  double try_allocation(const Allocation& allocation) {
    Recipe recipe = search_.direct;
    if (search_.may_choose_bits) recipe.in_sequence = false;
    for (size_t i = 0; i < layers_.size(); ++i)
      recipe.layers.at(layers_[i].output()) = allocation[i].recipe.value();
    recipe = with_shared_inputs_alike(std::move(recipe));
    const double load = search_.measure(recipe);
    if (load <= 1) fitting_.emplace(total_cost(allocation), std::move(recipe));
    return load;
  }

  std::vector<Recipe> fitting() const {
    std::vector<Recipe> recipes;
    for (const auto& entry : fitting_) recipes.push_back(entry.second);
    return recipes;
  }

  const AlgorithmSearch& search_;
  double macs_ = 0;
  double total_time_ = 0;
  std::vector<Layer> all_layers_;
  /// The layers that could gain, and the ways of each.
  std::vector<Layer> layers_;
  std::vector<Ladder> ladders_;
  /// By their time.
  std::map<double, Recipe> fitting_;
};

}  // namespace

std::vector<Recipe> faster_recipes(const AlgorithmSearch& search) {
  return AlgorithmChooser(search).run();
}

}  // namespace bitfold
