#pragma once

#include <optional>
#include <string>

#include "quantize/attempt.h"

namespace bitfold {

/// Tries ever gentler options, and spells the first that meet the budget, as in "--bits 4".
std::optional<std::string> options_that_meet(QuantizeJob& job, const QuantizeOptions& options);

}  // namespace bitfold
