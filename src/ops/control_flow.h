#pragma once

#include "base/tensor.h"

namespace bitfold {

/// Rejects anything but one bool.
bool truth_of(const Tensor& condition);

/// A value that a loop carries keeps its rank, unless it starts as a float scalar, as a sum may.
inline bool may_gain_axes(DType dtype, int64_t rank) {
  return dtype == DType::kFloat32 && rank == 0;
}

}  // namespace bitfold
