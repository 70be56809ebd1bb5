#include "quantize/search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>

#include "quantize/algorithms.h"
#include "quantize/budget.h"
#include "quantize/cost_model.h"
#include "quantize/ladders.h"
#include "quantize/tied_weights.h"

namespace bitfold {
namespace {

/// A load from kCloseEnough to 1 ends a search, so it aims between the two.
constexpr double kCloseEnough = 0.75;
constexpr double kAim = 0.9;
/// Fitting layers in sequence may take minutes, and any other trial seconds.
constexpr int kQuickTrials = 8;
constexpr int kSlowTrials = 3;

bool chooses_bits(const QuantizeOptions& options) {
  return options.goal == Goal::kSize && !options.bits;
}

/// Channels are scaled once for all candidates, to suit a typical one.
Recipe typical_recipe(const QuantizeJob& job, QuantizeOptions options) {
  if (chooses_bits(options)) options.bits = 4;
  return leaving_out(job.unreached, pinned_recipe(job.model, options, true));
}

/// The options' own recipe, but for what the search knows better without trying.
Recipe first_recipe(const QuantizeJob& job, const QuantizeOptions& options) {
  Recipe recipe = sparing(job.unreached, pinned_recipe(job.model, options, true));
  if (options.act_bits) return recipe;
  for (const Layer& layer : find_layers(job.model)) {
    if (!layer.is_recurrent() || recurrence_gains_by_integers(layer)) continue;
    const auto product = recipe.layers.find(layer.input());
    if (product != recipe.layers.end()) product->second.activations = kFloatActivations;
  }
  return recipe;
}

struct Trial {
  /// Empty for the options' own recipe.
  Allocation allocation;
  Attempt attempt;
  /// Both on the steering samples.
  Evaluation steered;
  double load = 0;

  bool fits() const { return load <= 1; }
};

class BudgetSearch {
 public:
  BudgetSearch(QuantizeJob& job, const QuantizeOptions& options)
      : job_(job),
        options_(options),
        samples_(split_for_search(job.samples, options.seed)),
        steering_(job.model, *samples_.steering, job.pool),
        start_(first_recipe(job, options)),
        calibration_(calibrate(job.model, typical_recipe(job, options), *samples_.calibration,
                               job.pool, job.progress)),
        cache_(calibration_, job.pool, job.progress),
        layers_(find_layers(calibration_.graph)),
        report_{.goal = options.goal, .samples = samples_.steering->size()} {}

  Attempt run() {
    try_start();
    if (chooses_bits(options_)) {
      minimize_size();
    } else if (!best_.fits()) {
      minimize_time();
    }
    if (!verify_faster_algorithms()) verify_or_step_back();
    return explained();
  }

 private:
  Budget steered_budget() const { return share_of(budget_, job_.budget_share); }

  Evaluation steer(const Attempt& attempt) {
    const std::string stage = fmt::format("Trying candidate {}", ++report_.trials);
    return compare(
        attempt.quantized.graph, steering_,
        [&](std::string_view, int64_t done, int64_t total) { job_.progress(stage, done, total); });
  }

  /// Also settles the budget, whose default depends on whether the model is a classifier.
  void try_start() {
    best_.attempt = build_attempt(cache_, start_);
    const Evaluation& evaluation = best_.steered = steer(best_.attempt);
    budget_ = effective_budget(options_.budget, *job_.samples.held_out, evaluation);
    start_load_ = best_.load = budget_load(steered_budget(), evaluation);
  }

  void make_ladders() {
    if (!ladders_.empty()) return;
    work_ = layer_work(calibration_.graph, first_sample(*samples_.steering, job_.pool).inputs);
    double macs = 0;
    for (const LayerWork& work : work_) macs += work.macs;
    SensitivityProbe probe(cache_, start_, steered_budget(), samples_.steering, macs);
    const LadderSource source{options_, cache_, probe,  job_.progress,
                              layers_,  work_,  start_, start_load_};
    ladders_ = chooses_bits(options_) ? size_ladders(source) : speed_ladders(source);
    for (size_t i = 0; i < layers_.size(); ++i) {
      const std::string& output = layers_[i].output();
      if (job_.unreached.contains(output)) ladders_[i] = {Rung{start_.layers.at(output)}};
    }
  }

  double predicted_load(const Trial& trial) const {
    if (!trial.allocation.empty()) return total_load(trial.allocation);
    double load = 0;
    for (size_t i = 0; i < layers_.size(); ++i) {
      load += std::ranges::find(ladders_[i], start_.layers.at(layers_[i].output()), &Rung::recipe)
                  ->load;
    }
    return load;
  }

  /// A raised layer may be slower than a float one. If the whole would be, such layers move to the
  /// safest rung that is not, the slowest first.
  void keep_up_with_float(Allocation& allocation) const {
    const auto excess = [&](size_t i, const Rung& rung) {
      return layer_time(work_[i], rung.recipe) - layer_time(work_[i], std::nullopt);
    };
    std::vector<size_t> order(layers_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(),
                             [&](size_t i) { return excess(i, allocation[i]); });
    double total = 0;
    for (const size_t i : order) total += excess(i, allocation[i]);
    for (const size_t i : order) {
      if (total <= 0 || excess(i, allocation[i]) <= 0) return;
      const auto rung = std::find_if(ladders_[i].rbegin(), ladders_[i].rend(),
                                     [&](const Rung& other) { return excess(i, other) <= 0; });
      if (rung == ladders_[i].rend()) continue;
      total += excess(i, *rung) - excess(i, allocation[i]);
      std::string reason = allocation[i].reason;
      allocation[i] = *rung;
      if (rung != ladders_[i].rend() - 1) allocation[i].reason = std::move(reason);
    }
  }

  Allocation allocate(double allowed) const {
    Allocation allocation = allocate_rungs(ladders_, allowed);
    const bool starts_on_bytes = options_.act_bits.value_or(kActivationBits) <= kActivationBits;
    if (options_.goal == Goal::kSpeed && starts_on_bytes) keep_up_with_float(allocation);
    return allocation;
  }

  Trial try_allocation(Allocation allocation, bool in_sequence) {
    Recipe recipe = start_;
    recipe.in_sequence = in_sequence;
    recipe.layers.clear();
    for (size_t i = 0; i < layers_.size(); ++i) {
      const std::optional<LayerRecipe>& way = allocation[i].recipe;
      if (way) recipe.layers[layers_[i].output()] = *way;
    }
    recipe = keeping_ties(layers_, std::move(recipe));
    // Scaled channels serve only quantized layers, and may cost time.
    const Calibration unscaled{job_.model};
    WeightCache no_weights(unscaled, job_.pool);
    Trial trial{std::move(allocation),
                build_attempt(recipe.layers.empty() ? no_weights : cache_, recipe)};
    trial.steered = steer(trial.attempt);
    trial.load = budget_load(steered_budget(), trial.steered);
    return trial;
  }

  /// Until one fits, each trial is safer than the last, and so replaces it.
  void keep_if_better(Trial trial) {
    const bool cheaper = chooses_bits(options_)
                             ? trial.attempt.bytes.size() <= best_.attempt.bytes.size()
                             : total_cost(trial.allocation) <= total_cost(best_.allocation);
    if (!best_.fits() || (trial.fits() && cheaper)) best_ = std::move(trial);
  }

  /// Narrows down the predicted load at which the measured one is 1, starting at `allowed`. `high`
  /// is known to be too much.
  void bisect(double allowed, int trials, bool in_sequence,
              double high = std::numeric_limits<double>::infinity()) {
    constexpr double kNarrowest = 1.1;
    // Where pinned options cause most of the error, raising every layer would gain nothing.
    const double least_useful = kNarrowest * total_load(allocate_rungs(ladders_, 0));
    // Measured loads by predicted ones, since different allowances often give one allocation.
    std::map<double, double> loads;
    double low = 0;
    while (high > kNarrowest * low && std::ssize(loads) < trials) {
      Allocation allocation = allocate(std::max(allowed, least_useful));
      const double predicted = total_load(allocation);
      const bool known = loads.contains(predicted);
      if (!known) {
        Trial trial = try_allocation(std::move(allocation), in_sequence);
        loads[predicted] = trial.load;
        keep_if_better(std::move(trial));
      }
      const double load = loads[predicted];
      (load <= 1 ? low : high) = allowed;
      const bool bracketed = low > 0 && std::isfinite(high);
      if ((load >= kCloseEnough && load <= 1) || (known && !bracketed)) return;

      allowed = predicted * kAim / std::max(load, 1e-3);
      if (low == 0) allowed /= static_cast<double>(loads.size());
      if (bracketed && (known || allowed <= low || allowed >= high))
        allowed = std::sqrt(low * high);
      if (!(allowed > low)) return;
    }
  }

  void minimize_time() {
    make_ladders();
    if (std::ranges::all_of(ladders_, [](const Ladder& ladder) { return ladder.size() == 1; }))
      return;
    bisect(kAim * predicted_load(best_) / best_.load,
           options_.bits.value_or(8) < 8 ? kSlowTrials : kQuickTrials, true, predicted_load(best_));
  }

  /// Cached weights find the neighbourhood, and the gain of fitting in sequence is then spent on
  /// fewer bits.
  void minimize_size() {
    constexpr double kGainOfSequence = 1.5;
    make_ladders();
    bisect(kAim, kQuickTrials, false);
    if (!uses_gptq(options_.rounding.value_or(Rounding::kGptq))) return;
    bisect(kGainOfSequence * predicted_load(best_), kSlowTrials, true);
  }

  /// Whether a recipe with faster algorithms passed, and is now the best.
  bool verify_faster_algorithms() {
    // Training and pruning have a better use for the budget.
    if (options_.goal != Goal::kSpeed || options_.target != Target::kCpu || options_.epochs > 0 ||
        options_.pruning || !best_.fits()) {
      return false;
    }
    const bool is_default = !options_.budget.max_drop && !options_.budget.min_sqnr_db;
    const Budget budget =
        is_default ? guarding_accuracy(steered_budget(), best_.steered) : steered_budget();
    std::map<NameMap<LayerRecipe>, double> loads;
    const auto measure = [&](const Recipe& recipe) {
      return loads[recipe.layers] = budget_load(budget, steer(build_attempt(cache_, recipe)));
    };
    const AlgorithmSearch search{cache_,
                                 best_.attempt.quantized.recipe,
                                 budget_load(budget, best_.steered),
                                 budget,
                                 samples_.steering,
                                 options_.batch,
                                 options_.algorithm == Algorithm::kAuto,
                                 !options_.bits && !options_.act_bits,
                                 measure,
                                 job_.progress};
    for (const Recipe& recipe : faster_recipes(search)) {
      Attempt attempt = build_attempt(cache_, recipe);
      verify_attempt(job_, attempt);
      if (attempt.evaluation && budget_miss(budget_, *attempt.evaluation)) continue;
      const auto is_narrow = [](const auto& entry) { return entry.second.weights.bits == 4; };
      report_.mixed = !options_.bits && std::ranges::any_of(recipe.layers, is_narrow);
      best_.attempt = std::move(attempt);
      best_.load = loads.at(recipe.layers);
      return true;
    }
    return false;
  }

  void verify_or_step_back() {
    constexpr std::array kShrinkage{0.5, 0.25, 0.06, 0.0};
    verify_attempt(job_, best_.attempt);
    for (const double factor : kShrinkage) {
      const std::optional<Evaluation>& evaluation = best_.attempt.evaluation;
      if (options_.no_budget || !evaluation || !budget_miss(budget_, *evaluation)) return;
      make_ladders();
      const double predicted = predicted_load(best_);
      Allocation safer = allocate(factor * predicted);
      if (total_load(safer) >= predicted) continue;
      ++report_.steps_back;
      best_ = try_allocation(std::move(safer), true);
      verify_attempt(job_, best_.attempt);
    }
  }

  Attempt explained() {
    Attempt attempt = std::move(best_.attempt);
    for (size_t i = 0; i < best_.allocation.size(); ++i) {
      const Rung& rung = best_.allocation[i];
      report_.mixed = report_.mixed || rung.recipe != start_.layers.at(layers_[i].output());
      if (rung.reason.empty()) continue;
      LayerResult& layer = attempt.quantized.layers[i];
      layer.reason = rung.reason;
      for (FloatNode& node : attempt.quantized.float_nodes) {
        if (node.name == layer.name) node.reason = "integers would not meet the budget";
      }
    }
    report_.load = best_.load;
    attempt.search = report_;
    return attempt;
  }

  QuantizeJob& job_;
  const QuantizeOptions& options_;
  SearchSamples samples_;
  Reference steering_;
  /// The options' own recipe.
  Recipe start_;
  double start_load_ = 0;
  Calibration calibration_;
  WeightCache cache_;
  std::vector<Layer> layers_;
  Budget budget_;
  /// Both are empty until the start proves not to be the answer.
  std::vector<LayerWork> work_;
  std::vector<Ladder> ladders_;
  Trial best_;
  SearchReport report_;
};

}  // namespace

bool leaves_a_search(const QuantizeOptions& options) {
  return options.scheme == Scheme::kAuto && (chooses_bits(options) || !options.no_budget);
}

Attempt search_budget(QuantizeJob& job, const QuantizeOptions& options) {
  return BudgetSearch(job, options).run();
}

}  // namespace bitfold
