#pragma once

#include <optional>
#include <string>

#include "measure/evaluation.h"
#include "quantize/options.h"

namespace bitfold {

/// The default limit, which also holds for whatever a limit on accuracy does not score.
inline constexpr double kDefaultSqnrDb = 20;
/// In points of accuracy.
inline constexpr double kDefaultDrop = 0.5;

/// The limits that were given, or else the default for a model whose accuracy is measured on so
/// many held-out samples. Rejects a limit on accuracy if there are none.
Budget effective_budget(const Budget& given, int64_t scored_samples);

/// The limits that allow this share of the drop, and of the noise power.
Budget share_of(Budget budget, double share);

// Each of these takes an evaluation that compare() made.

Budget effective_budget(const Budget& given, const Evaluation& evaluation);
/// The same ahead of the verification on `held_out`, from an evaluation on other samples.
Budget effective_budget(const Budget& given, const Dataset& held_out, const Evaluation& evaluation);

/// The noisiest output or part that accuracy does not score.
std::optional<OutputError> worst_unscored(const Evaluation& evaluation);

/// The error as a share of what the budget allows on new data, with a margin: at most 1 is safe.
/// It is smooth, needs no labels, and grows as the variance of the noise does, so that the loads of
/// independent errors add.
double budget_load(const Budget& budget, const Evaluation& evaluation);

/// How the evaluation misses the budget; absent if it holds.
std::optional<std::string> budget_miss(const Budget& budget, const Evaluation& evaluation);

/// The options for the tightest round limits that the evaluation meets, as in "--max-drop 0.8".
std::string loosened_budget(const Budget& budget, const Evaluation& evaluation);

/// A warning if the samples are too few to tell whether the budget holds on new data.
std::optional<std::string> sample_size_warning(const Budget& budget, const Evaluation& evaluation);

/// Logits can keep the default SQNR and still lose a point, which no optional gain should cost.
/// This adds a limit to steer by: the default drop, on top of what `so_far` is expected to lose.
Budget guarding_accuracy(Budget budget, const Evaluation& so_far);

}  // namespace bitfold
