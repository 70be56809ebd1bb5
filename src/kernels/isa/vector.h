// The vector types of a kernel set, and what the compiler's vector extension does alike for all.
// Include it after defining kLanes.
//
// Code that is compiled per set calls no inline function from outside its namespace, not even
// std::min: the linker keeps one copy of each, and it might be the AVX-512 one.
#pragma once

#include <cstdint>

#define BITFOLD_INLINE inline __attribute__((always_inline))
#define BITFOLD_LAMBDA __attribute__((always_inline))
#define BITFOLD_UNROLL _Pragma("GCC unroll 16")

namespace bitfold::BITFOLD_SET {

inline constexpr int kVectorBytes = 4 * kLanes;

using F32 = float __attribute__((vector_size(kVectorBytes)));
using I32 = int32_t __attribute__((vector_size(kVectorBytes)));
using U32 = uint32_t __attribute__((vector_size(kVectorBytes)));
using Bytes = uint8_t __attribute__((vector_size(kVectorBytes)));

template <class To, class From>
BITFOLD_INLINE To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class T>
BITFOLD_INLINE T load(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
BITFOLD_INLINE void store(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

/// The first `bytes` of a `T`, with zeros after them.
template <class T>
inline T load_part(const void* from, int64_t bytes) {
  T value{};
  __builtin_memcpy(&value, from, bytes);
  return value;
}

template <class T>
inline void store_part(void* to, T value, int64_t bytes) {
  __builtin_memcpy(to, &value, bytes);
}

BITFOLD_INLINE F32 splat(float value) {
  return value - F32{};  // Unlike an addition, this keeps -0 and so compiles to a broadcast.
}

BITFOLD_INLINE I32 splat(int32_t value) {
  return value + I32{};
}

BITFOLD_INLINE F32 to_float(I32 value) {
  return __builtin_convertvector(value, F32);
}

/// The value, computed here and not known to the compiler.
BITFOLD_INLINE F32 opaque(F32 value) {
#if defined(__x86_64__)
  asm("" : "+v"(value));
#endif
  return value;
}

/// Sums may pass through overflow on their way to a total that fits.
BITFOLD_INLINE I32 wrapping_add(I32 a, I32 b) {
  return bits_as<I32>(bits_as<U32>(a) + bits_as<U32>(b));
}

/// Both give `b` if either is NaN.
template <class T>
BITFOLD_INLINE T min(T a, T b) {
  return a < b ? a : b;
}

template <class T>
BITFOLD_INLINE T max(T a, T b) {
  return a > b ? a : b;
}

}  // namespace bitfold::BITFOLD_SET
