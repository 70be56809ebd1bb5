// The stages of a run: post-training quantization first, then training if the options allow it and
// the budget calls for it, all on a pruned model if that is asked for.
#pragma once

#include <optional>
#include <vector>

#include "quantize/attempt.h"

namespace bitfold {

struct Escalated {
  /// It may miss the budget.
  Attempt attempt;
  /// Empty if the options allow neither training nor pruning.
  std::vector<Stage> stages;
  std::optional<TrainingReport> training;
  /// The share of the weights that pruning removed.
  std::optional<double> pruned;
};

/// `data` is all that the job's samples were chosen from, or null.
Escalated escalate(QuantizeJob& job, const std::shared_ptr<const Dataset>& data,
                   const QuantizeOptions& options);

}  // namespace bitfold
