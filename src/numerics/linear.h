// Linear quantization: a real value r stands on a grid of integer codes q, as r = S (q - Z).
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace bitfold {

struct Range {
  float low = 0;
  float high = 0;

  float magnitude() const { return std::max(-low, high); }
};

/// The least range that holds zero and all of `values`.
Range range_of(std::span<const float> values);

/// The codes from `min` to `max`, of at most 16 bits.
struct Grid {
  int32_t min = 0;
  int32_t max = 0;
};

constexpr Grid unsigned_grid(int bits) {
  return {0, (1 << bits) - 1};
}

constexpr Grid signed_grid(int bits) {
  return {-(1 << (bits - 1)), (1 << (bits - 1)) - 1};
}

/// int8 weights leave out -128, so that a kernel may negate them. Narrower ones need every code.
constexpr Grid weight_grid(int bits) {
  return bits == 8 ? Grid{-127, 127} : signed_grid(bits);
}

struct QuantParams {
  float scale = 1;
  int32_t zero_point = 0;

  friend bool operator==(const QuantParams&, const QuantParams&) = default;
};

/// The scale of values that are all zero. Any would hold them, but a bias inherits its precision.
inline constexpr float kScaleOfZeros = 0x1p-16F;
/// No scale is smaller, so that the product of two is a normal float.
inline constexpr float kMinScale = 0x1p-60F;

/// Spreads `range`, widened to hold zero, over the whole grid. Zero has an exact code.
QuantParams choose_affine(Range range, Grid grid);

/// Puts zero at code 0, and the largest magnitude at `grid.max`.
QuantParams choose_symmetric(Range range, Grid grid);

/// Ties go to even. Below 2^22, adding 1.5 * 2^23 leaves no bits for a fraction; unlike a call of
/// nearbyint, that vectorises on every CPU.
inline float round_to_even(float value) {
  constexpr float kShift = 0x1.8p23F;
  return (value + kShift) - kShift;
}

/// `value` must not be NaN.
inline int32_t quantize_value(float value, QuantParams params, Grid grid) {
  const auto lowest = static_cast<float>(grid.min - params.zero_point);
  const auto highest = static_cast<float>(grid.max - params.zero_point);
  const float steps = std::min(std::max(value / params.scale, lowest), highest);
  return static_cast<int32_t>(round_to_even(steps)) + params.zero_point;
}

inline float dequantize_value(int32_t code, QuantParams params) {
  return params.scale * static_cast<float>(code - params.zero_point);
}

}  // namespace bitfold
