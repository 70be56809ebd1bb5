// The search for the cheapest recipe inside a budget. Sensitivities predict the error of any
// recipe, but only up to a factor, so whole candidates are run on the steering samples to find how
// much predicted error can be allowed. The held-out samples choose nothing: they only accept a
// candidate, or send the search back to a safer one.
#pragma once

#include "quantize/attempt.h"

namespace bitfold {

/// Whether the options leave anything to a search, given data.
bool leaves_a_search(const QuantizeOptions& options);

/// The result is verified. It misses the budget only if the safest recipe that the options allow
/// does, or with `no_budget`. The job must have calibration samples.
Attempt search_budget(QuantizeJob& job, const QuantizeOptions& options);

}  // namespace bitfold
