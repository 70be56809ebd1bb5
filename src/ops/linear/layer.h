#pragma once

#include "ops/linear/layout.h"
#include "ops/operator.h"

namespace bitfold {

/// The step of a bitfold.Conv or bitfold.Linear node, whose inputs are as LayerInput says.
Step bind_layer(const Binding& binding, const LayerShape& shape, int64_t weight_axis);

}  // namespace bitfold
