#include "quantize/remedy.h"

#include <algorithm>

#include "data/text.h"
#include "quantize/budget.h"

namespace bitfold {
namespace {

/// A model that is left wholly in float is no remedy.
bool meets_budget(QuantizeJob& job, const QuantizeOptions& options) {
  const Attempt attempt = attempt_options(job, options);
  return attempt.evaluation && quantizes_any(attempt.quantized.layers) &&
         !budget_miss(effective_budget(options.budget, *attempt.evaluation), *attempt.evaluation);
}

/// Keeps the scheme. Each change stays while the next is tried.
std::optional<std::string> gentler_settings(QuantizeJob& job, QuantizeOptions options) {
  std::vector<std::string> changes;
  const auto meets_with = [&](auto& option, auto value, const std::string& spelling) {
    option = value;
    changes.push_back(spelling);
    return meets_budget(job, options);
  };
  const auto meets_with_more_bits = [&] {
    for (const int step : {1, 1, 8}) {
      if (options.bits.value_or(8) == 8) return false;
      const int bits = std::min(options.bits.value_or(8) + step, 8);
      std::erase_if(changes,
                    [](const std::string& change) { return change.starts_with("--bits"); });
      if (meets_with(options.bits, bits, fmt::format("--bits {}", bits))) return true;
    }
    return false;
  };
  const bool found =
      (options.granularity == Granularity::kTensor &&
       meets_with(options.granularity, Granularity::kChannel, "--granularity channel")) ||
      (job.samples.calibration && !uses_gptq(options.rounding.value_or(Rounding::kGptq)) &&
       meets_with(options.rounding, Rounding::kGptq, "--rounding gptq")) ||
      (options.calibrator != Calibrator::kMse &&
       meets_with(options.calibrator, Calibrator::kMse, "--calibrator mse")) ||
      (options.act_bits.value_or(8) < 8 && meets_with(options.act_bits, 8, "--act-bits 8")) ||
      meets_with_more_bits();
  return found ? std::optional(join(changes, " ")) : std::nullopt;
}

bool pins_settings(const QuantizeOptions& options) {
  return options.bits || options.act_bits || options.granularity || options.group_size ||
         options.affine || options.rounding || options.calibrator != Calibrator::kMse;
}

}  // namespace

std::optional<std::string> options_that_meet(QuantizeJob& job, const QuantizeOptions& options) {
  if (options.pruning) {
    QuantizeOptions whole = options;
    whole.pruning.reset();
    // It falls back on the whole model.
    if (options.pruning->share && meets_budget(job, whole)) return "--prune auto";
    const std::optional<std::string> changes = options_that_meet(job, whole);
    return changes && options.pruning->share ? "--prune auto and " + *changes : changes;
  }
  if (std::optional<std::string> changes = gentler_settings(job, options)) return changes;

  const bool pinned = pins_settings(options);
  for (const Scheme scheme : {Scheme::kAuto, Scheme::kFp16}) {
    if (scheme == options.scheme && !pinned) continue;
    const QuantizeOptions unpinned{.scheme = scheme,
                                   .goal = options.goal,
                                   .target = options.target,
                                   .budget = options.budget,
                                   .seed = options.seed};
    if (!meets_budget(job, unpinned)) continue;
    return fmt::format("--scheme {}{}", name_of(scheme), pinned ? " with nothing else pinned" : "");
  }
  return std::nullopt;
}

}  // namespace bitfold
