#pragma once

#include "kernels/loops/lanes.h"
#include "kernels/rows.h"

namespace bitfold::BITFOLD_SET {

inline RowMoments normalize_row(const RowNorm& norm, const float* x, float* y, int64_t count) {
  constexpr int kSumWidth = 32;
  const auto size = static_cast<float>(count);
  const auto values = [&](int64_t i, int64_t lanes)
                          BITFOLD_LAMBDA { return load_floats(x + i, lanes); };
  const float mean = norm.centered ? ordered_sum<kSumWidth>(count, values) / size : 0;
  const float squares = ordered_sum<kSumWidth>(count, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
    const F32 deviation = values(i, lanes) - mean;
    return deviation * deviation;
  });
  const float inverse = 1 / __builtin_sqrtf(squares / size + norm.epsilon);
  const float* gain = norm.gain;
  const float* offset = norm.offset;
  in_stretches<kLanes>(count, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
    const F32 shift = offset != nullptr ? load_floats(offset + i, lanes) : F32{};
    const F32 standard = (values(i, lanes) - mean) * inverse;
    store_floats(y + i, fma(standard, load_floats(gain + i, lanes), shift), lanes);
  });
  return {mean, inverse};
}

inline Extremes extremes(const float* x, int64_t count) {
  F32 low[2] = {};
  F32 high[2] = {};
  // Two chains that take turns, so that neither waits for its last comparison.
  in_stretches<kLanes>(count, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
    const F32 values = load_floats(x + i, lanes);
    const F32 lower = min(values, low[0]);
    const F32 higher = max(values, high[0]);
    low[0] = low[1];
    high[0] = high[1];
    low[1] = lower;
    high[1] = higher;
  });
  return {-greatest_lane(-min(low[0], low[1])), greatest_lane(max(high[0], high[1]))};
}

/// What exp2_of_negative() takes to give `e^x`, for x <= 0.
BITFOLD_INLINE F32 binary_exponent(F32 x) {
  return max(splat(-127.0F), x * 1.442695041F);
}

/// Softmax sums its weights as if vectors had this many lanes.
inline constexpr int kSoftmaxWidth = 16;

inline void softmax_row(const float* x, float* y, int64_t count) {
  F32 peaks = splat(-__builtin_inff());
  in_stretches<kLanes>(count, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
    peaks = max(first_lanes_or(load_floats(x + i, lanes), lanes, -__builtin_inff()), peaks);
  });
  const float peak = greatest_lane(peaks);
  const auto weigh = [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
    F32 weights[] = {binary_exponent(load_floats(x + i, lanes) - peak)};
    exp2_of_negative(weights);
    store_floats(y + i, weights[0], lanes);
    return weights[0];
  };
  const float inverse = 1 / ordered_sum<kSoftmaxWidth>(count, weigh);
  binary(BinaryOp::kMul, {y}, {&inverse, true}, y, count);
}

}  // namespace bitfold::BITFOLD_SET
