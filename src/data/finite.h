#pragma once

#include "base/tensor.h"

namespace bitfold {

bool holds_floats(DType dtype);

/// Whether no element is NaN or infinite.
bool all_finite(const Tensor& tensor);

}  // namespace bitfold
