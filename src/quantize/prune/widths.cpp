#include "quantize/prune/widths.h"

#include <algorithm>
#include <limits>

#include "quantize/placement.h"

namespace bitfold {
namespace {

class WidthSearch {
 public:
  WidthSearch(std::span<const ErrorCurve> errors, const WidthCost& cost, double kept)
      : errors_(errors), cost_(cost) {
    for (size_t set = 0; set < errors.size(); ++set) widths_.push_back(channels(set));
    allowed_ = kept * cost(widths_);
  }

  const std::vector<int64_t>& widths() const { return widths_; }

  /// Narrows until the cost is low enough, and gives back what there is then room for. The `spared`
  /// set is not narrowed, nor is any to under `least_share` of its width. False if that fails.
  bool settle(double least_share, std::optional<size_t> spared = std::nullopt) {
    while (cost_(widths_) > allowed_) {
      if (!narrow(least_share, spared)) return false;
    }
    while (widen()) continue;
    return true;
  }

  /// Early steps were priced beside neighbours that have since narrowed. So each set tries to buy a
  /// step back from the others. False if none gains by it.
  bool trade(double least_share) {
    const double at_first = error();
    for (size_t set = 0; set < widths_.size(); ++set) {
      if (widths_[set] == channels(set)) continue;
      WidthSearch trial = *this;
      trial.widths_[set] = wider(set);
      if (trial.settle(least_share, set) && trial.error() < error()) widths_ = trial.widths_;
    }
    return error() < at_first;
  }

 private:
  struct Step {
    int64_t width = 0;
    double price = std::numeric_limits<double>::infinity();
  };

  int64_t channels(size_t set) const { return std::ssize(errors_[set]) - 1; }

  int64_t narrower(size_t set, int64_t width) const { return cost_.narrower(set, width); }

  /// For a set that has been narrowed.
  int64_t wider(size_t set) const {
    int64_t width = channels(set);
    while (narrower(set, width) > widths_[set]) width = narrower(set, width);
    return width;
  }

  double error() const {
    double total = 0;
    for (size_t set = 0; set < widths_.size(); ++set) total += errors_[set][widths_[set]];
    return total;
  }

  double cost_with(size_t set, int64_t width) const {
    std::vector<int64_t> widths = widths_;
    widths[set] = width;
    return cost_(widths);
  }

  /// Takes the step with the least error for what it saves. What lies below the allowed cost counts
  /// as no saving.
  bool narrow(double least_share, std::optional<size_t> spared) {
    const double now = cost_(widths_);
    return make_best_step([&](size_t set) {
      const int64_t width = narrower(set, widths_[set]);
      const double share = static_cast<double>(width) / static_cast<double>(channels(set));
      const double saved = now - std::max(cost_with(set, width), allowed_);
      if (set == spared || share < least_share || saved <= 0) return Step{};
      return Step{width, (errors_[set][width] - errors_[set][widths_[set]]) / saved};
    });
  }

  /// Takes back the step with the most error for which there is room.
  bool widen() {
    return make_best_step([&](size_t set) {
      if (widths_[set] == channels(set)) return Step{};
      const int64_t width = wider(set);
      if (cost_with(set, width) > allowed_) return Step{};
      return Step{width, errors_[set][width] - errors_[set][widths_[set]]};
    });
  }

  template <class StepOf>
  bool make_best_step(const StepOf& step_of) {
    std::vector<Step> steps(widths_.size());
    for (size_t set = 0; set < steps.size(); ++set) steps[set] = step_of(set);
    const auto best = std::ranges::min_element(steps, {}, &Step::price);
    if (best == steps.end() || best->width == 0) return false;
    widths_[best - steps.begin()] = best->width;
    return true;
  }

  std::span<const ErrorCurve> errors_;
  const WidthCost& cost_;
  std::vector<int64_t> widths_;
  double allowed_ = 0;
};

}  // namespace

WidthCost::WidthCost(const Graph& graph, const ChannelTies& ties, PruningCost kind,
                     std::span<const Tensor> inputs)
    : ties_(ties), kind_(kind) {
  const std::vector<Layer> layers = find_layers(graph);
  const std::vector<LayerWork> work = kind == PruningCost::kTime
                                          ? layer_work(graph, inputs)
                                          : std::vector<LayerWork>(layers.size());
  const auto layout_of = [&](const std::string& value) {
    const auto found = ties.layouts.find(value);
    return found == ties.layouts.end() ? nullptr : &found->second;
  };
  NameSet counted;
  for (size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = layers[i];
    const bool is_new = counted.insert(layer.node->inputs[layer.weights_input()]).second;
    terms_.push_back({work[i], is_new ? static_cast<double>(layer.weights->size()) : 0,
                      layer.groups == 1 ? layout_of(layer.input()) : nullptr,
                      layout_of(layer.output())});
  }
}

double WidthCost::operator()(std::span<const int64_t> widths) const {
  const auto share_of = [&](const ChannelLayout* layout) {
    if (layout == nullptr) return 1.0;
    return static_cast<double>(layout->entries(widths)) / static_cast<double>(layout->entries());
  };
  double total = 0;
  for (const Term& term : terms_) {
    const double inputs = share_of(term.input);
    const double outputs = share_of(term.output);
    const LayerWork work{term.work.inputs * inputs, term.work.outputs * outputs,
                         term.work.macs * inputs * outputs, term.work.depthwise};
    total += kind_ == PruningCost::kTime ? layer_time(work, LayerRecipe{})
                                         : term.weights * inputs * outputs;
  }
  return total;
}

int64_t WidthCost::narrower(size_t set, int64_t width) const {
  if (ties_.are_heads[set]) return std::max<int64_t>(width - 1, 1);
  return narrower_width(width, ties_.widths[set], kind_);
}

int64_t narrower_width(int64_t width, int64_t channels, PruningCost kind) {
  constexpr int64_t kFloor = 8;
  constexpr int64_t kNarrow = 32;
  constexpr int64_t kWide = 128;
  if (width <= kFloor) return width;
  int64_t step = kind == PruningCost::kWeights ? 8 : (width > kWide ? 32 : 16);
  if (channels <= kNarrow || width <= 16) step = 4;
  return (width - 1) / step * step;
}

std::vector<int64_t> choose_widths(std::span<const ErrorCurve> errors, const WidthCost& cost,
                                   double kept) {
  WidthSearch search(errors, cost, kept);
  // The errors are those before training, which cannot widen a bottleneck again. So no set gives
  // far more than its share as long as others can give.
  const double least_share = kept / 2;
  if (!search.settle(least_share)) search.settle(0);
  while (search.trade(least_share)) continue;
  return search.widths();
}

}  // namespace bitfold
