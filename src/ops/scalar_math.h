// The arithmetic of the elementwise kernels, for the element types that they lack.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <type_traits>

#include "ops/operator.h"

namespace bitfold {

/// Integers wrap around, and their division truncates. Rejects an integer division by zero.
template <BinaryOp kOp, class T>
T combine(T a, T b) {
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if constexpr (kOp == BinaryOp::kAdd) return static_cast<T>(Wide(a) + Wide(b));
  if constexpr (kOp == BinaryOp::kSub) return static_cast<T>(Wide(a) - Wide(b));
  if constexpr (kOp == BinaryOp::kMul) return static_cast<T>(Wide(a) * Wide(b));
  if constexpr (kOp == BinaryOp::kMin) return b < a ? b : a;
  if constexpr (kOp == BinaryOp::kMax) return b > a ? b : a;
  if constexpr (kOp == BinaryOp::kPRelu) return a < T{0} ? combine<BinaryOp::kMul>(a, b) : a;
  if constexpr (kOp == BinaryOp::kDiv) {
    if (std::is_integral_v<T> && b == 0) bad_input("an integer is divided by zero");
    if (std::is_signed_v<T> && b == T(-1)) return combine<BinaryOp::kMul>(a, b);
    return static_cast<T>(a / b);
  }
}

/// The value that leaves another unchanged under kAdd, kMul, kMin or kMax.
template <BinaryOp kOp, class T>
constexpr T neutral_value() {
  using Limits = std::numeric_limits<T>;
  if (kOp == BinaryOp::kMin) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  if (kOp == BinaryOp::kMax) return Limits::has_infinity ? -Limits::infinity() : Limits::min();
  return kOp == BinaryOp::kMul ? 1 : 0;
}

/// All of an array combined. The lanes let the compiler vectorise, in one order on every CPU.
template <BinaryOp kOp, class T>
T combine_all(const T* x, int64_t count) {
  constexpr int64_t kLanes = 16;
  T total = neutral_value<kOp, T>();
  int64_t i = 0;
  if (count >= kLanes) {
    std::array<T, kLanes> lanes;
    lanes.fill(total);
    for (; i + kLanes <= count; i += kLanes) {
      for (int64_t j = 0; j < kLanes; ++j) lanes[j] = combine<kOp>(lanes[j], x[i + j]);
    }
    for (const T lane : lanes) total = combine<kOp>(total, lane);
  }
  for (; i < count; ++i) total = combine<kOp>(total, x[i]);
  return total;
}

}  // namespace bitfold
