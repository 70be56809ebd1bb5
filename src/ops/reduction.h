#pragma once

#include <optional>
#include <vector>

#include "ops/operator.h"

namespace bitfold {

/// Whether a ReduceMean, or one of its kin, reduces each axis. Absent if that is not yet known.
std::optional<std::vector<bool>> reduced_axes(const Site& site);

}  // namespace bitfold
