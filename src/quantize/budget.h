#pragma once

#include <optional>
#include <string>

#include "measure/evaluation.h"
#include "quantize/options.h"

namespace bitfold {

/// The default limit, which also holds for whatever a limit on accuracy does not score.
inline constexpr double kDefaultSqnrDb = 20;

// Each takes an evaluation that compare() made.

/// The limits that were given, or else the default that suits the evaluation. Rejects a limit on
/// accuracy if none was measured.
Budget effective_budget(const Budget& given, const Evaluation& evaluation);

/// The noisiest output or part that accuracy does not score.
std::optional<OutputError> worst_unscored(const Evaluation& evaluation);

/// How the evaluation misses the budget; absent if it holds.
std::optional<std::string> budget_miss(const Budget& budget, const Evaluation& evaluation);

/// The options for the tightest round limits that the evaluation meets, as in "--max-drop 0.8".
std::string loosened_budget(const Budget& budget, const Evaluation& evaluation);

/// A warning if the samples are too few to tell whether the budget holds on new data.
std::optional<std::string> sample_size_warning(const Budget& budget, const Evaluation& evaluation);

}  // namespace bitfold
