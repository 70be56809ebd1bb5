#include "quantize/budget.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "quantize/samples.h"

namespace bitfold {
namespace {

constexpr double kMargin = 2;  // 3 dB

const Comparison& comparison_of(const Evaluation& evaluation) {
  if (!evaluation.against) fail("a budget needs a comparison with the float model");
  return *evaluation.against;
}

AccuracyDrop drop_of(const Evaluation& evaluation) {
  const std::optional<AccuracyDrop>& drop = comparison_of(evaluation).drop;
  if (!drop) fail("a limit on accuracy needs a measured accuracy");
  return *drop;
}

// Let new data's winning margins be exponential with mean M, and the scores calibrated at a
// temperature of M / 4. Noise of variance s^2 overturns a margin m with probability Phi(-m / s),
// which loses a right answer more often than it gains one by tanh(2 m / M). Over all margins that
// is a drop of s^2 / (2 M^2).
double expected_drop(const Comparison& comparison) {
  return 100 * comparison.margin_noise / 2;
}

}  // namespace

Budget effective_budget(const Budget& given, int64_t scored_samples) {
  if (given.max_drop && scored_samples == 0) {
    bad_input("--max-drop needs a model with one score per class; use --min-sqnr for this one");
  }
  if (given.max_drop || given.min_sqnr_db) return given;
  if (scored_samples >= kSamplesForAccuracy) return {.max_drop = kDefaultDrop};
  return {.min_sqnr_db = kDefaultSqnrDb};
}

Budget effective_budget(const Budget& given, const Evaluation& evaluation) {
  return effective_budget(given, evaluation.accuracy ? evaluation.samples : 0);
}

Budget effective_budget(const Budget& given, const Dataset& held_out,
                        const Evaluation& evaluation) {
  const bool scored = held_out.has_labels() && comparison_of(evaluation).agreement;
  return effective_budget(given, scored ? held_out.size() : 0);
}

Budget share_of(Budget budget, double share) {
  if (budget.max_drop) *budget.max_drop *= share;
  if (budget.min_sqnr_db) *budget.min_sqnr_db -= 10 * std::log10(share);
  return budget;
}

Budget guarding_accuracy(Budget budget, const Evaluation& so_far) {
  if (budget.max_drop) return budget;
  const double spent = kMargin * expected_drop(comparison_of(so_far));
  budget.max_drop = spent + kDefaultDrop;
  return budget;
}

double budget_load(const Budget& budget, const Evaluation& evaluation) {
  // No noise is sure to cost nothing, so a limit of zero is left to the verification.
  constexpr double kLeastDrop = 0.02;
  const Comparison& comparison = comparison_of(evaluation);
  double load =
      budget.max_drop ? expected_drop(comparison) / std::max(*budget.max_drop, kLeastDrop) : 0;
  for (const OutputError& output : comparison.outputs) {
    if (output.scored && !budget.min_sqnr_db) continue;
    const double noise =
        std::pow(10.0, -output.sqnr_db / 10) + (output.scored ? comparison.near_tie_noise : 0);
    load = std::max(load, noise * std::pow(10.0, budget.min_sqnr_db.value_or(kDefaultSqnrDb) / 10));
  }
  return kMargin * load;
}

std::optional<OutputError> worst_unscored(const Evaluation& evaluation) {
  std::vector<OutputError> outputs = comparison_of(evaluation).outputs;
  std::erase_if(outputs, std::mem_fn(&OutputError::scored));
  if (outputs.empty()) return std::nullopt;
  return std::ranges::min(outputs, {}, &OutputError::sqnr_db);
}

std::optional<std::string> budget_miss(const Budget& budget, const Evaluation& evaluation) {
  if (budget.max_drop) {
    const AccuracyDrop drop = drop_of(evaluation);
    if (drop.points > *budget.max_drop) {
      return fmt::format(
          "accuracy drops by {:.2f} points (95% interval {:.2f} to {:.2f}), and {} are allowed",
          drop.points, drop.interval.low, drop.interval.high, *budget.max_drop);
    }
  }
  const Comparison& comparison = comparison_of(evaluation);
  if (!budget.min_sqnr_db) {
    const std::optional<OutputError> worst = worst_unscored(evaluation);
    if (!worst || worst->sqnr_db >= kDefaultSqnrDb) return std::nullopt;
    return fmt::format(
        "output {}, which accuracy does not score, has an SQNR of {:.1f} dB, and {} are required",
        worst->label(), worst->sqnr_db, kDefaultSqnrDb);
  }
  if (comparison.min_sqnr_db >= *budget.min_sqnr_db) return std::nullopt;
  const OutputError worst = std::ranges::min(comparison.outputs, {}, &OutputError::sqnr_db);
  return fmt::format("output {} has an SQNR of {:.1f} dB, and {} are required", worst.label(),
                     worst.sqnr_db, *budget.min_sqnr_db);
}

std::string loosened_budget(const Budget& budget, const Evaluation& evaluation) {
  std::string options;
  if (budget.max_drop) {
    const double needed = std::ceil(10 * drop_of(evaluation).points) / 10;
    options = fmt::format("--max-drop {}", std::max(*budget.max_drop, needed));
  }
  const std::optional<OutputError> unscored = worst_unscored(evaluation);
  if (budget.min_sqnr_db || (unscored && unscored->sqnr_db < kDefaultSqnrDb)) {
    const double reached = std::floor(comparison_of(evaluation).min_sqnr_db);
    options += fmt::format("{}--min-sqnr {}", options.empty() ? "" : " ",
                           std::min(budget.min_sqnr_db.value_or(reached), reached));
  }
  return options;
}

std::optional<std::string> sample_size_warning(const Budget& budget, const Evaluation& evaluation) {
  constexpr int64_t kSamplesForSqnr = 8;
  if (budget.max_drop) {
    const Interval interval = drop_of(evaluation).interval;
    if (interval.low <= *budget.max_drop && *budget.max_drop < interval.high) {
      return fmt::format(
          "{} samples are too few to tell whether the drop is within {} points: its 95% interval "
          "is {:.2f} to {:.2f}; give more with --eval",
          evaluation.samples, *budget.max_drop, interval.low, interval.high);
    }
  }
  if (evaluation.samples >= kSamplesForSqnr) return std::nullopt;
  return fmt::format("too few samples ({}) verified the result; give more with --eval",
                     evaluation.samples);
}

}  // namespace bitfold
