// What a product multiplies: floats, or pairs of bfloat16 where this set has them.
#pragma once

#include BITFOLD_ISA_HEADER

namespace bitfold::BITFOLD_SET {

inline constexpr int kPanelWidth = kTileVectors * kLanes;

#if defined(__AVX512BF16__)

inline constexpr const char* kPrecision = "bfloat16";
inline constexpr int kWordValues = 2;

/// Words of neighbouring lanes.
BITFOLD_INLINE F32 words_along(const F32 (&values)[kWordValues]) {
  return bits_as<F32>(_mm512_cvtne2ps_pbh(values[1], values[0]));
}

/// Words of the same lane of each vector.
BITFOLD_INLINE F32 words_across(const F32 (&values)[kWordValues]) {
  const U32 pairs =
      U32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001U + 0x100000U;
  return bits_as<F32>(_mm512_permutexvar_epi16(raw(pairs), raw(words_along(values))));
}

BITFOLD_INLINE F32 dot_words(F32 sum, F32 a, F32 b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

#else

inline constexpr const char* kPrecision = "float32";
inline constexpr int kWordValues = 1;

BITFOLD_INLINE F32 words_along(const F32 (&values)[kWordValues]) {
  return values[0];
}

BITFOLD_INLINE F32 words_across(const F32 (&values)[kWordValues]) {
  return values[0];
}

BITFOLD_INLINE F32 dot_words(F32 sum, F32 a, F32 b) {
  return dot(sum, a, b);
}

#endif

/// Calls `body(first, lanes)` on vectors that cover `count` elements.
template <class Body>
BITFOLD_INLINE void for_vectors(int64_t count, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) body(first, int64_t{kLanes});
  if (first < count) body(first, count - first);
}

}  // namespace bitfold::BITFOLD_SET
