#include "quantize/algorithms.h"

#include <algorithm>
#include <map>

#include "ops/inference.h"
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

class AlgorithmChooser {
 public:
  explicit AlgorithmChooser(const AlgorithmSearch& search) : search_(search) {
    const Graph& graph = search.cache.calibration().graph;
    const std::vector<Tensor> inputs = first_sample(*search.steering, search.cache.pool()).inputs;
    const NameMap<ValueType> types = infer_types(graph, inputs);
    for (const LayerWork& work : layer_work(graph, inputs)) {
      macs_ += work.macs;
      total_time_ += layer_time(work, LayerRecipe{}) * static_cast<double>(search.batch);
    }
    for (const Layer& layer : find_layers(graph)) {
      const auto recipe = search.direct.layers.find(layer.output());
      const ValueType& output = types.at(layer.output());
      if (recipe == search.direct.layers.end() || !can_use_winograd(layer, recipe->second) ||
          !output.is_concrete())
        continue;
      add_ladder(layer, recipe->second, output.shape());
    }
  }

  std::vector<Recipe> run() {
    constexpr int kTrials = 4;
    // Transformed weights cost memory and time to load, which a slight gain does not repay.
    constexpr double kLeastGain = 0.04;
    double gain = 0;
    for (const Ladder& ladder : ladders_) gain += ladder.back().cost - ladder.front().cost;
    if (gain < kLeastGain * total_time_) return {};
    search_.cache.observe_taps(layers_);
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

  /// It ends with the direct way. A noisier way stands on it only if that is clearly faster.
  void add_ladder(const Layer& layer, LayerRecipe recipe, Shape output) {
    constexpr double kClearly = 0.9;
    if (output[0] == 1) output[0] = search_.batch;
    Ladder ladder;
    for (const int side : {0, 2, 4}) {
      recipe.winograd_side = side;
      const double time = convolution_time(layer, output, side);
      if (ladder.empty() || time < kClearly * ladder[0].cost)
        ladder.insert(ladder.begin(), {recipe, time});
    }
    if (ladder.size() == 1) return;
    layers_.push_back(layer);
    ladders_.push_back(std::move(ladder));
  }

  /// What each way adds to the load of its layer alone.
  void measure_rungs() {
    constexpr std::string_view kStage = "Choosing algorithms";
    SensitivityProbe probe(search_.cache, search_.direct, search_.budget, search_.steering, macs_);
    for (size_t i = 0; i < layers_.size(); ++i) {
      search_.progress(kStage, static_cast<int64_t>(i), std::ssize(layers_));
      const double direct = probe.load(layers_[i], ladders_[i].back().recipe.value());
      for (Rung& rung : std::span(ladders_[i]).first(ladders_[i].size() - 1)) {
        rung.load =
            std::max(probe.load(layers_[i], rung.recipe.value()) - direct, direct / 4 + 1e-9);
      }
    }
    search_.progress(kStage, std::ssize(layers_), std::ssize(layers_));
  }

  double try_allocation(const Allocation& allocation) {
    Recipe recipe = search_.direct;
    for (size_t i = 0; i < layers_.size(); ++i)
      recipe.layers.at(layers_[i].output()) = allocation[i].recipe.value();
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
