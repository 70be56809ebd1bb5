#pragma once

#include <span>

#include "ops/linear/layout.h"
#include "ops/operator.h"

namespace bitfold {

/// The step of a bitfold.Conv with three axes. For each plane of the output, the rows under each
/// window are copied next to each other, which leaves a 2-D layer with the very same weights.
Step bind_volume_layer(const Binding& binding, std::span<const WindowAxis> axes, int64_t groups);

}  // namespace bitfold
