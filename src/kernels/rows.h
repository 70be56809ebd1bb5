// Loops that reduce a row of floats and then rescale it. Their results feed quantizers, so each has
// one order of operations and gives the same bits in every kernel set. An output may be the input.
#pragma once

#include <cstdint>

namespace bitfold {

/// `(x - mean) / sqrt(variance + epsilon) * gain + offset`.
struct RowNorm {
  /// If not, the mean counts as 0, as in RMSNorm.
  bool centered;
  float epsilon;
  const float* gain;
  /// May be null.
  const float* offset;
};

struct RowMoments {
  float mean;
  float inverse_deviation;
};

struct RowKernels {
  RowMoments (*normalize)(const RowNorm& norm, const float* x, float* y, int64_t count);
  void (*softmax)(const float* x, float* y, int64_t count);
};

}  // namespace bitfold
