#pragma once

#include <optional>

#include "ops/operator.h"

namespace bitfold {

/// What a Pad adds at the start of each of its input's axes, then at the end of each. A negative
/// amount crops. Absent if it is not known which axes are padded.
std::optional<Dims> pad_amounts(const Site& site);

}  // namespace bitfold
