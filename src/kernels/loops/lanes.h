// Reductions across the lanes of a vector, with results that do not depend on how many there are.
#pragma once

#include "kernels/loops/elementwise.h"

namespace bitfold::BITFOLD_SET {

/// `value` in the first `count` lanes, and `filler` in the others.
BITFOLD_INLINE F32 first_lanes_or(F32 value, int64_t count, float filler) {
  if (count == kLanes) return value;
  I32 indices{};
  for (int i = 0; i < kLanes; ++i) indices[i] = i;
  return indices < static_cast<int32_t>(count) ? value : splat(filler);
}

/// Combines each lane of the lower half with its peer in the upper, until one is left.
template <class Vector, class Combine>
BITFOLD_INLINE float fold_lanes(Vector v, const Combine& combine) {
  if constexpr (sizeof v == 64) {
    return fold_lanes(combine(__builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7),
                              __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15)),
                      combine);
  } else if constexpr (sizeof v == 32) {
    return fold_lanes(combine(__builtin_shufflevector(v, v, 0, 1, 2, 3),
                              __builtin_shufflevector(v, v, 4, 5, 6, 7)),
                      combine);
  } else {
    v = combine(v, __builtin_shufflevector(v, v, 2, 3, 2, 3));
    return combine(v, __builtin_shufflevector(v, v, 1, 1, 1, 1))[0];
  }
}

BITFOLD_INLINE float greatest_lane(F32 v) {
  return fold_lanes(v, [](auto a, auto b) BITFOLD_LAMBDA { return max(a, b); });
}

/// The sum of all lanes, as if the parts were one vector.
template <int kParts>
BITFOLD_INLINE float total_of(F32 (&parts)[kParts]) {
  BITFOLD_UNROLL
  for (int half = kParts / 2; half > 0; half /= 2) {
    BITFOLD_UNROLL
    for (int part = 0; part < half; ++part) parts[part] += parts[part + half];
  }
  return fold_lanes(parts[0], [](auto a, auto b) BITFOLD_LAMBDA { return a + b; });
}

/// The sum of `terms(first, lanes)` over `count` elements, taken as if vectors had kWidth lanes.
template <int kWidth, class Terms>
BITFOLD_INLINE float ordered_sum(int64_t count, const Terms& terms) {
  constexpr int kParts = kWidth / kLanes;
  F32 sums[kParts] = {};
  int64_t first = 0;
  for (; first + kWidth <= count; first += kWidth) {
    BITFOLD_UNROLL
    for (int64_t part = 0; part < kParts; ++part)
      sums[part] += terms(first + part * kLanes, kLanes);
  }
  BITFOLD_UNROLL
  for (int part = 0; part < kParts; ++part, first += kLanes) {
    const int64_t lanes = min<int64_t>(count - first, kLanes);
    if (lanes > 0) sums[part] += first_lanes_or(terms(first, lanes), lanes, 0);
  }
  return total_of(sums);
}

}  // namespace bitfold::BITFOLD_SET
