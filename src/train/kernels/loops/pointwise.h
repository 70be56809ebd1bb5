// Loops over flat arrays of activations and weights.
#pragma once

#include "train/kernels/loops/words.h"
#include "train/kernels/training_kernels.h"

namespace bitfold::BITFOLD_SET {

BITFOLD_INLINE float sum_of_lanes(F32 value) {
  float sum = 0;
  for (int i = 0; i < kLanes; ++i) sum += value[i];
  return sum;
}

BITFOLD_INLINE F32 rounded_within(F32 value, float low, float high) {
  return to_float(round_to_int(min(max(value, splat(low)), splat(high))));
}

BITFOLD_INLINE F32 square_root(F32 value) {
  for (int i = 0; i < kLanes; ++i) value[i] = __builtin_sqrtf(value[i]);
  return value;
}

BITFOLD_INLINE F32 slope_of(Unary unary, F32 at) {
  const F32 one = splat(1.0F);
  switch (unary.op) {
    case UnaryOp::kClip:
      return at > unary.alpha ? (at < unary.beta ? one : F32{}) : F32{};
    case UnaryOp::kLeakyRelu:
      return at > 0 ? one : splat(unary.alpha);
    case UnaryOp::kHardSigmoid:
      return at > 0 ? (at < 1 ? splat(unary.alpha) : F32{}) : F32{};
    case UnaryOp::kHardSwish:
      return at > -3 ? (at < 3 ? at * (1.0F / 3) + 0.5F : one) : F32{};
    case UnaryOp::kSigmoid:
      return at * (one - at);
    case UnaryOp::kTanh:
      return one - at * at;
    case UnaryOp::kExp:
      return at;
    case UnaryOp::kSqrt:
      return at > 0 ? 0.5F / at : F32{};
    default:  // No gradient rule asks for the others.
      return one;
  }
}

inline void unary_gradient(Unary unary, const float* at, const float* dy, float* dx,
                           int64_t count) {
  for_vectors(count, [=](int64_t i, int64_t n) BITFOLD_LAMBDA {
    store_floats(dx + i, load_floats(dy + i, n) * slope_of(unary, load_floats(at + i, n)), n);
  });
}

inline void fake_quantize(const float* x, float scale, Extremes codes, float* y, int64_t count) {
  for_vectors(count, [=](int64_t i, int64_t n) BITFOLD_LAMBDA {
    const F32 steps = load_floats(x + i, n) / scale;
    store_floats(y + i, rounded_within(steps, codes.low, codes.high) * scale, n);
  });
}

/// The gradient passes straight through the rounding, but not the clamp. That leaves the scale with
/// the rounding error inside the range, and the code at its ends (Esser et al., "Learned step size
/// quantization").
inline float fake_quantize_gradient(const float* x, float scale, Extremes codes, const float* dy,
                                    float* dx, int64_t count) {
  F32 sum{};
  for_vectors(count, [&](int64_t i, int64_t n) BITFOLD_LAMBDA {
    const F32 steps = load_floats(x + i, n) / scale;
    const F32 gradient = load_floats(dy + i, n);
    const F32 passed = steps > codes.low ? (steps < codes.high ? gradient : F32{}) : F32{};
    sum += gradient * rounded_within(steps, codes.low, codes.high) - passed * steps;
    store_floats(dx + i, passed, n);
  });
  return sum_of_lanes(sum);
}

inline void add_column_sums(const float* a, const float* b, int64_t rows, int64_t columns,
                            float* sums) {
  for (int64_t at = 0; at < rows * columns; at += columns) {
    for_vectors(columns, [=](int64_t i, int64_t n) BITFOLD_LAMBDA {
      F32 term = load_floats(a + at + i, n);
      if (b != nullptr) term *= load_floats(b + at + i, n);
      store_floats(sums + i, load_floats(sums + i, n) + term, n);
    });
  }
}

inline void column_affine(const float* a, const float* b, const float* terms, int64_t rows,
                          int64_t columns, float* y) {
  for (int64_t at = 0; at < rows * columns; at += columns) {
    for_vectors(columns, [=](int64_t i, int64_t n) BITFOLD_LAMBDA {
      const auto term = [&](int index)
                            BITFOLD_LAMBDA { return load_floats(terms + index * columns + i, n); };
      F32 sum = dot(term(1), load_floats(a + at + i, n), term(0));
      if (b != nullptr) sum = dot(sum, load_floats(b + at + i, n), term(2));
      store_floats(y + at + i, sum, n);
    });
  }
}

inline void descend(const DescentCall& given) {
  constexpr float kEpsilon = 1e-8F;
  // Moments that fade away would pass through subnormal numbers, which are very slow.
  const auto flushed = [](F32 value)
                           BITFOLD_LAMBDA { return max(value, -value) < 1e-30F ? F32{} : value; };
  for_vectors(given.count, [&, call = given](int64_t i, int64_t n) BITFOLD_LAMBDA {
    const F32 gradient = load_floats(call.gradient + i, n);
    F32 direction = flushed(load_floats(call.momentum + i, n) * call.momentum_kept +
                            gradient * call.momentum_gain);
    store_floats(call.momentum + i, direction, n);
    if (call.variance != nullptr) {
      const F32 variance = flushed(load_floats(call.variance + i, n) * call.variance_kept +
                                   gradient * gradient * call.variance_gain);
      store_floats(call.variance + i, variance, n);
      direction /= square_root(variance * call.variance_correction) + kEpsilon;
    }
    const F32 kept = load_floats(call.values + i, n) * (1 - call.shrinkage);
    store_floats(call.values + i, kept - load_floats(call.units + i, n) * direction * call.rate, n);
  });
}

inline void round_weights(const RoundingCall& given) {
  for_vectors(given.count, [call = given](int64_t i, int64_t n) BITFOLD_LAMBDA {
    const F32 code = load_floats(call.codes + i, n);
    F32 level;
    if (call.levels == nullptr) {
      level = rounded_within(code, call.low, call.high);
      store_floats(call.codes + i, min(max(code, level - 0.499F), level + 0.499F), n);
    } else {
      level = splat(call.levels[0]);
      for (int64_t k = 1; k < call.level_count; ++k) {
        level = code > (call.levels[k - 1] + call.levels[k]) / 2 ? splat(call.levels[k]) : level;
      }
    }
    const F32 factor = load_floats(call.multipliers + i, n) * load_floats(call.scales + i, n);
    store_floats(call.weights + i, (level - load_floats(call.zeros + i, n)) * factor, n);
  });
}

inline void add_above(const float* values, int64_t count, float threshold, float* totals) {
  F32 sum{};
  F32 number{};
  for_vectors(count, [&](int64_t i, int64_t n) BITFOLD_LAMBDA {
    F32 value = load_floats(values + i, n);
    for (int64_t lane = n; lane < kLanes; ++lane) value[lane] = -__builtin_inff();
    sum += value > threshold ? value : F32{};
    number += value > threshold ? splat(1.0F) : F32{};
  });
  totals[0] += sum_of_lanes(sum);
  totals[1] += sum_of_lanes(number);
}

}  // namespace bitfold::BITFOLD_SET
