// What the numbers in a file are fit for.
#pragma once

#include <cstdint>
#include <optional>

#include "base/tensor.h"

namespace bitfold {

bool holds_floats(DType dtype);

/// Whether no element is NaN or infinite.
bool all_finite(const Tensor& tensor);

/// The value, if it is a whole number from 0 to 2^31 - 1.
std::optional<int64_t> as_class_number(double value);

}  // namespace bitfold
