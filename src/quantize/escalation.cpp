#include "quantize/escalation.h"

#include <cmath>

#include "base/arithmetic.h"
#include "quantize/pruning.h"
#include "quantize/stages.h"

namespace bitfold {
namespace {

/// Peak learning rates. Rounding calls for small corrections, and pruning for new features.
constexpr double kRoundingRate = 0.004;
constexpr double kRecoveryRate = 0.01;

/// What rounding may spend of the budget, in a pruned model that is or is not trained afterwards.
constexpr double kShareBeforeTraining = 0.6;
constexpr double kShareWithoutTraining = 0.3;
/// Each epoch of a pruned model is one more chance to pass by luck, so one that ends its training
/// early has to pass with room to spare.
constexpr double kShareToStop = 0.8;

class Escalation {
 public:
  Escalation(QuantizeJob& job, const std::shared_ptr<const Dataset>& data,
             const QuantizeOptions& options)
      : job_(job),
        options_(options),
        unchecked_(options),
        stages_(job, data, options),
        sample_(first_sample(*job.samples.calibration, job.pool).inputs),
        cost_(options.goal == Goal::kSize ? PruningCost::kWeights : PruningCost::kTime) {
    unchecked_.no_budget = true;
  }

  Escalated run() {
    const std::optional<Pruning>& pruning = options_.pruning;
    Candidate result = !pruning ? quantize_and_train(job_.model, "post-training", kRoundingRate)
                       : pruning->share ? prune_share(*pruning->share)
                                        : prune_most();
    Escalated escalated{std::move(result.attempt), stages_.stages(), stages_.training()};
    escalated.stages[result.stage].kept = true;
    if (pruning) escalated.pruned = 1 - kept(result.model, PruningCost::kWeights);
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
      // A search that fails ends on its slowest and largest recipe, which is not worth training.
      candidate = stages_.quantize(model, unchecked_, name + ", to train from", share);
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
    return quantize_and_train(model, name_of_pruned(model), kRecoveryRate, kShareWithoutTraining);
  }

  /// The most pruned model, by the steering samples alone, whose budget_load() is at most `load`.
  /// Loads grow about as the inverse square of what is kept, which guides the bisection.
  std::optional<Graph> pruned_to_load(double load) {
    constexpr int kTrials = 4;
    constexpr double kCloseEnough = 0.8;
    std::optional<Graph> best;
    double fits = 1;
    double fails = 0;
    double share = 0.4;
    for (int trial = 0; trial < kTrials; ++trial) {
      Graph model = pruned(job_.model, cost_, share);
      const double reached = kept(model, cost_);
      if (reached >= fits) break;
      const double ratio = stages_.load_of(model) / load;
      if (ratio <= 1) best = std::move(model);
      if (ratio <= 1 && ratio > kCloseEnough) break;
      (ratio <= 1 ? fits : fails) = reached;
      share = reached * std::clamp(std::sqrt(ratio / 0.9), 0.3, 2.0);
      if (share <= fails || share >= fits) share = (fails + fits) / 2;
    }
    return best;
  }

  /// Trains in one cycle, since a long one recovers more than several short ones.
  Candidate recovered(Candidate candidate, int64_t epochs) {
    const auto suffices = [&](const Candidate& trained) {
      return stages_.holds(trained, kShareToStop);
    };
    if (epochs == 0 || (candidate.load <= 1 && suffices(candidate))) return candidate;
    return stages_.train(std::move(candidate), {{epochs}, kRecoveryRate, suffices});
  }

  Candidate quantized_for(const Graph& model, int64_t epochs) {
    return epochs > 0
               ? stages_.quantize(model, unchecked_, name_of_pruned(model), kShareBeforeTraining)
               : stages_.quantize(model, options_, name_of_pruned(model), kShareWithoutTraining);
  }

  /// Prunes as far as half the epochs are likely to make up for. A model that then passes is pruned
  /// further for the other epochs, one that comes near gets those itself, and one that does not
  /// gives way to a milder one. Failing that, only what needs no training is pruned.
  Candidate prune_most() {
    constexpr double kNear = 2.5;
    // Recovery grows about as the square root of the epochs.
    const auto reach = [](int64_t epochs) { return std::sqrt(static_cast<double>(epochs)); };
    int64_t epochs = ceil_div(options_.epochs, 2);
    const double recoverable = 1 + 1.7 * reach(epochs);
    std::optional<Candidate> best;
    std::optional<Graph> model = epochs > 0 ? pruned_to_load(recoverable) : std::nullopt;
    while (model) {
      Candidate candidate = recovered(quantized_for(*model, epochs), epochs);
      if (!stages_.holds(candidate) && stages_.holds(candidate, kNear)) {
        candidate = recovered(std::move(candidate), stages_.epochs_left());
      }
      epochs = stages_.epochs_left();
      model.reset();
      if (stages_.holds(candidate)) {
        best = std::move(candidate);
        if (epochs > 0) model = pruned(best->model, cost_, 1 / (1 + 0.2 * reach(epochs)));
        if (model && kept(*model, cost_) >= kept(best->model, cost_)) break;
      } else if (!best && epochs > 0) {
        model = pruned_to_load(recoverable / kNear);
      }
    }
    if (best) return *best;

    for (const double load : {1 - kShareWithoutTraining, 0.2}) {
      if (model = pruned_to_load(load); !model) break;
      if (Candidate candidate = quantized_for(*model, 0); stages_.holds(candidate))
        return candidate;
    }
    return quantize_and_train(job_.model, "not pruned", kRoundingRate);
  }

  QuantizeJob& job_;
  const QuantizeOptions& options_;
  /// With these, a search aims at the budget but does not step back if it misses.
  QuantizeOptions unchecked_;
  Stages stages_;
  std::vector<Tensor> sample_;
  PruningCost cost_;
};

}  // namespace

Escalated escalate(QuantizeJob& job, const std::shared_ptr<const Dataset>& data,
                   const QuantizeOptions& options) {
  if (options.epochs == 0 && !options.pruning) return {attempt_options(job, options)};
  return Escalation(job, data, options).run();
}

}  // namespace bitfold
