#include "quantize/escalation.h"

#include <cmath>
#include <cstdlib>

#include "quantize/pruning.h"
#include "quantize/stages.h"

namespace bitfold {
namespace {

double tune(const char* name, double value) {
  return std::getenv(name) ? std::atof(std::getenv(name)) : value;
}

/// Peak learning rates. Rounding calls for small corrections, and pruning for new features.
const double kRoundingRate = tune("RATE", 0.004);
const double kRecoveryRate = tune("RECOVERY", 0.015);

class Escalation {
 public:
  Escalation(QuantizeJob& job, const std::shared_ptr<const Dataset>& data,
             const QuantizeOptions& options)
      : job_(job), options_(options), stages_(job, data, options) {
    const int64_t first = 0;
    sample_ = job.samples.calibration->read({&first, 1}, job.pool).inputs;
    // Only the plainest recipe is worth training: a search that fails ends on its slowest.
    plain_ = options;
    plain_.scheme = pinned_scheme(options, true);
  }

  Escalated run() {
    const std::optional<Pruning>& pruning = options_.pruning;
    Candidate result = !pruning ? quantize_and_train(job_.model, "post-training", kRoundingRate)
                       : pruning->share ? prune_share(*pruning->share)
                                        : prune_most();
    Escalated escalated{std::move(result.attempt), stages_.stages(), stages_.training()};
    escalated.stages[result.stage].kept = true;
    if (pruning) escalated.pruned = 1 - kept(result.masters, PruningCost::kWeights);
    return escalated;
  }

 private:
  double kept(const Graph& graph, PruningCost cost) const {
    return pruning_cost(graph, cost, sample_) / pruning_cost(job_.model, cost, sample_);
  }

  std::string name_of_pruned(const Graph& graph) const {
    return fmt::format("{:.0f}% pruned", 100 * (1 - kept(graph, PruningCost::kWeights)));
  }

  Graph pruned(const Graph& graph, PruningCost cost, double share_kept) const {
    return prune_channels(graph, cost, share_kept, *job_.samples.calibration, job_.pool,
                          job_.progress);
  }

  Candidate quantize_and_train(const Graph& model, const std::string& name, double rate,
                               double share = 1) {
    Candidate candidate = stages_.quantize(model, options_, name, share);
    const int64_t epochs = stages_.epochs_left();
    if (epochs == 0 || (!options_.no_budget && stages_.holds(candidate))) return candidate;
    if (candidate.attempt.search && !options_.no_budget) {
      candidate = stages_.quantize(model, plain_, name + ", all layers alike");
    }
    const auto suffices = [&](const Candidate& trained) {
      return !options_.no_budget && stages_.holds(trained);
    };
    return stages_.train(
        std::move(candidate),
        {options_.no_budget ? std::vector{epochs} : doubling_cycles(epochs), rate, suffices});
  }

  Candidate prune_share(double share) {
    const Graph model = pruned(job_.model, PruningCost::kWeights, 1 - share);
    return quantize_and_train(model, name_of_pruned(model), kRecoveryRate, kShareOfRounding);
  }

  /// Prunes a step further each time that the budget holds, and takes a smaller step each time that
  /// it does not. What one step learns, the next inherits.
  Candidate prune_most() {
    constexpr double kFirstStep = 0.5;
    constexpr double kSmallestStep = 0.95;
    const PruningCost cost =
        options_.goal == Goal::kSize ? PruningCost::kWeights : PruningCost::kTime;
    std::optional<Candidate> best;
    for (double step = kFirstStep; step < kSmallestStep;) {
      const Graph& base = best ? best->masters : job_.model;
      const Graph model = pruned(base, cost, step);
      if (kept(model, cost) >= kept(base, cost)) break;
      Candidate candidate = stages_.quantize(model, plain_, name_of_pruned(model));
      const auto is_safe = [&](const Candidate& tried) {
        return stages_.holds(tried, kShareOfPruning);
      };
      const int64_t epochs = std::min<int64_t>(stages_.epochs_left(), 3);
      if (candidate.load > 1 && epochs > 0) {
        candidate =
            stages_.train(std::move(candidate), {doubling_cycles(epochs), kRecoveryRate, is_safe});
        step = std::max(step, 0.7);
      }
      if (is_safe(candidate)) {
        best = std::move(candidate);
      } else {
        step = std::sqrt(step);
      }
    }
    if (!best) return quantize_and_train(job_.model, "not pruned", kRoundingRate);
    if (options_.goal != Goal::kSize || options_.scheme != Scheme::kAuto || options_.bits)
      return *best;
    Candidate packed = stages_.quantize(best->masters, options_, "fewer bits", kShareOfRounding);
    return stages_.holds(packed) ? packed : *best;
  }

  /// Each step of pruning is one more chance for a model to pass by luck, so it gets less than the
  /// whole budget. The rest is for rounding.
  static constexpr double kShareOfPruning = 0.7;
  static constexpr double kShareOfRounding = 0.3;

  QuantizeJob& job_;
  const QuantizeOptions& options_;
  QuantizeOptions plain_;
  Stages stages_;
  std::vector<Tensor> sample_;
};

}  // namespace

Escalated escalate(QuantizeJob& job, const std::shared_ptr<const Dataset>& data,
                   const QuantizeOptions& options) {
  if (options.epochs == 0 && !options.pruning) return {attempt_options(job, options)};
  return Escalation(job, data, options).run();
}

}  // namespace bitfold
