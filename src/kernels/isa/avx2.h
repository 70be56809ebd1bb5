// The vector trait of portable.h for AVX2, with or without AVX-VNNI.
//
// AVX2's byte product, vpmaddubsw, saturates when two neighbouring products are large. So without
// VNNI the operands are int16 and the product is vpmaddwd, which is exact.
#pragma once

#include <immintrin.h>

namespace bitfold::BITFOLD_SET {
inline constexpr int kLanes = 8;
}  // namespace bitfold::BITFOLD_SET

#include "kernels/isa/vector.h"

namespace bitfold::BITFOLD_SET {

inline constexpr int kTileVectors = 2;

template <class T>
BITFOLD_INLINE __m256i raw(T value) {
  return bits_as<__m256i>(value);
}

#if defined(__AVXVNNI__)

inline constexpr int kGroup = 4;
using DotInput = uint8_t;

BITFOLD_INLINE I32 load_weights(const int8_t* weights) {
  return load<I32>(weights);
}

BITFOLD_INLINE I32 dot(I32 sum, I32 inputs, I32 weights) {
  // With the intrinsic, GCC copies each sum to another register and back.
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(inputs), "x"(weights));
  return sum;
}

#else

inline constexpr int kGroup = 2;
using DotInput = int16_t;

BITFOLD_INLINE I32 load_weights(const int8_t* weights) {
  return bits_as<I32>(_mm256_cvtepi8_epi16(load<__m128i>(weights)));
}

BITFOLD_INLINE I32 dot(I32 sum, I32 inputs, I32 weights) {
  // As one statement, so that the compiler cannot put off the additions and run out of registers.
  I32 products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
      : "+x"(sum), "=&x"(products)
      : "x"(inputs), "x"(weights));
  return sum;
}

#endif

BITFOLD_INLINE F32 fma(F32 a, F32 b, F32 c) {
  return _mm256_fmadd_ps(a, b, c);
}

BITFOLD_INLINE F32 dot(F32 sum, F32 a, F32 b) {
  return fma(a, b, sum);
}

BITFOLD_INLINE I32 round_to_int(F32 value) {
  return bits_as<I32>(_mm256_cvtps_epi32(value));
}

BITFOLD_INLINE Bytes load_bytes(const uint8_t* from, int64_t count) {
  return count == kVectorBytes ? load<Bytes>(from) : load_part<Bytes>(from, count);
}

BITFOLD_INLINE void store_bytes(uint8_t* to, Bytes value, int64_t count) {
  const __m128i half = _mm256_castsi256_si128(raw(value));
  if (count == 16) {
    store(to, half);
  } else if (count == 32) {
    store(to, value);
  } else if (count == 8) {
    store(to, _mm_cvtsi128_si64(half));
  } else {
    store_part(to, value, count);
  }
}

BITFOLD_INLINE __m256i first_lanes(int64_t count) {
  return raw(I32{0, 1, 2, 3, 4, 5, 6, 7} < splat(static_cast<int32_t>(count)));
}

BITFOLD_INLINE F32 load_floats(const float* from, int64_t count) {
  return count == kLanes ? load<F32>(from) : _mm256_maskload_ps(from, first_lanes(count));
}

BITFOLD_INLINE void store_floats(float* to, F32 value, int64_t count) {
  count == kLanes ? store(to, value) : _mm256_maskstore_ps(to, first_lanes(count), value);
}

BITFOLD_INLINE I32 load_widened(const uint8_t* from, int64_t count) {
  const auto bytes = count == kLanes ? load<int64_t>(from) : load_part<int64_t>(from, count);
  return bits_as<I32>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes)));
}

BITFOLD_INLINE Bytes narrow(I32 a, I32 b, I32 c, I32 d, int32_t zero_point) {
  const __m256i zero = _mm256_set1_epi16(static_cast<int16_t>(zero_point));
  const __m256i low = _mm256_adds_epi16(_mm256_packs_epi32(raw(a), raw(b)), zero);
  const __m256i high = _mm256_adds_epi16(_mm256_packs_epi32(raw(c), raw(d)), zero);
  const __m256i order = raw(I32{0, 4, 1, 5, 2, 6, 3, 7});
  return bits_as<Bytes>(_mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, high), order));
}

BITFOLD_INLINE Bytes before_interleave(Bytes channels) {
  const __m256i order = raw(I32{0, 2, 4, 6, 1, 3, 5, 7});
  return bits_as<Bytes>(_mm256_permutevar8x32_epi32(raw(channels), order));
}

BITFOLD_INLINE void interleave(const Bytes (&taps)[kGroup], I32 (&inputs)[4]) {
  const __m256i low = _mm256_unpacklo_epi8(raw(taps[0]), raw(taps[1]));
  const __m256i high = _mm256_unpackhi_epi8(raw(taps[0]), raw(taps[1]));
#if defined(__AVXVNNI__)
  const __m256i next_low = _mm256_unpacklo_epi8(raw(taps[2]), raw(taps[3]));
  const __m256i next_high = _mm256_unpackhi_epi8(raw(taps[2]), raw(taps[3]));
  inputs[0] = bits_as<I32>(_mm256_unpacklo_epi16(low, next_low));
  inputs[1] = bits_as<I32>(_mm256_unpackhi_epi16(low, next_low));
  inputs[2] = bits_as<I32>(_mm256_unpacklo_epi16(high, next_high));
  inputs[3] = bits_as<I32>(_mm256_unpackhi_epi16(high, next_high));
#else
  inputs[0] = bits_as<I32>(_mm256_unpacklo_epi8(low, __m256i{}));
  inputs[1] = bits_as<I32>(_mm256_unpackhi_epi8(low, __m256i{}));
  inputs[2] = bits_as<I32>(_mm256_unpacklo_epi8(high, __m256i{}));
  inputs[3] = bits_as<I32>(_mm256_unpackhi_epi8(high, __m256i{}));
#endif
}

BITFOLD_INLINE Bytes load_short_table(const uint8_t* table) {
  return bits_as<Bytes>(_mm256_broadcastsi128_si256(load<__m128i>(table)));
}

BITFOLD_INLINE Bytes look_up_short(Bytes table, Bytes index) {
  return bits_as<Bytes>(_mm256_shuffle_epi8(raw(table), raw(index)));
}

BITFOLD_INLINE Bytes look_up(const uint8_t* table, Bytes index) {
  // A shuffle reads 16 entries, and gives 0 where the index has its top bit set.
  Bytes result{};
  BITFOLD_UNROLL
  for (int first = 0; first < 256; first += 16) {
    const __m256i within = _mm256_adds_epu8(raw(index), _mm256_set1_epi8(0x70));
    result |= look_up_short(load_short_table(table + first), bits_as<Bytes>(within));
    index -= 16;
  }
  return result;
}

BITFOLD_INLINE F32 look_up_floats(const float* table, int64_t entries, I32 index) {
  if (entries > 16) return _mm256_i32gather_ps(table, raw(index), 4);
  const F32 low = _mm256_permutevar8x32_ps(load<F32>(table), raw(index));
  const F32 high = _mm256_permutevar8x32_ps(load<F32>(table + 8), raw(index));
  return index < 8 ? low : high;
}

}  // namespace bitfold::BITFOLD_SET
