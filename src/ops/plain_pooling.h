// The pools that are too rare for kernels of their own. They run with the channels second.
#pragma once

#include "ops/operator.h"

namespace bitfold {

/// A MaxPool that also says where each maximum lies.
Step bind_max_pool_with_indices(const Binding& binding);
/// LpPool, and GlobalLpPool, which has no kernel_shape.
Step bind_lp_pool(const Binding& binding);

std::vector<ValueType> infer_max_unpool(const Site& site);
Step bind_max_unpool(const Binding& binding);

}  // namespace bitfold
