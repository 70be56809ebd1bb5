// The two kinds of multiply-accumulate, so that each loop is written once for both.
#pragma once

#include BITFOLD_ISA_HEADER

namespace bitfold::BITFOLD_SET {

struct Int8Arithmetic {
  using Element = uint8_t;
  using Input = DotInput;
  using Weight = int8_t;
  using Sum = I32;
  static constexpr int kDepth = kGroup;

  static BITFOLD_INLINE I32 broadcast(const Input* group) { return splat(load<int32_t>(group)); }
  static BITFOLD_INLINE I32 weights(const Weight* from) { return load_weights(from); }
};

struct FloatArithmetic {
  using Element = float;
  using Input = float;
  using Weight = float;
  using Sum = F32;
  static constexpr int kDepth = 1;

  static BITFOLD_INLINE F32 broadcast(const Input* group) { return splat(*group); }
  static BITFOLD_INLINE F32 weights(const Weight* from) { return load<F32>(from); }
};

/// Loads `count` elements, at most a vector's worth.
BITFOLD_INLINE Bytes load_elements(const uint8_t* from, int64_t count) {
  return load_bytes(from, count);
}

BITFOLD_INLINE F32 load_elements(const float* from, int64_t count) {
  return load_floats(from, count);
}

BITFOLD_INLINE void store_elements(uint8_t* to, Bytes value, int64_t count) {
  store_bytes(to, value, count);
}

BITFOLD_INLINE void store_elements(float* to, F32 value, int64_t count) {
  store_floats(to, value, count);
}

}  // namespace bitfold::BITFOLD_SET
