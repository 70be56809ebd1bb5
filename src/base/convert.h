#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace bitfold {

/// Converts `count` elements as ONNX's Cast does. Floats saturate on their way to integers, and
/// round to nearest even on their way to half precision. Both arrays are aligned for their types.
void convert(DType from, const void* source, DType to, void* target, int64_t count);

}  // namespace bitfold
