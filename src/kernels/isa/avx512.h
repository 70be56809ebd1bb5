// The vector trait of portable.h for AVX-512 with VNNI.
#pragma once

// GCC 12 takes the "undefined" vectors inside its own intrinsics for uninitialised variables.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

namespace bitfold::BITFOLD_SET {
inline constexpr int kLanes = 16;
}  // namespace bitfold::BITFOLD_SET

#include "kernels/isa/vector.h"

namespace bitfold::BITFOLD_SET {

inline constexpr int kTileVectors = 4;
inline constexpr int kGroup = 4;
using DotInput = uint8_t;

template <class T>
BITFOLD_INLINE __m512i raw(T value) {
  return bits_as<__m512i>(value);
}

BITFOLD_INLINE F32 fma(F32 a, F32 b, F32 c) {
  return _mm512_fmadd_ps(a, b, c);
}

BITFOLD_INLINE F32 dot(F32 sum, F32 a, F32 b) {
  return fma(a, b, sum);
}

BITFOLD_INLINE I32 load_weights(const int8_t* weights) {
  return load<I32>(weights);
}

BITFOLD_INLINE I32 dot(I32 sum, I32 inputs, I32 weights) {
  // With the intrinsic, GCC copies each sum to another register and back.
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
  return sum;
}

/// `dot(sum, a + b, c + d)`, with additions of bytes. As one statement, it needs two registers.
BITFOLD_INLINE I32 dot_of_sums(I32 sum, I32 a, I32 b, I32 c, I32 d) {
  I32 left;
  I32 right;
  asm("vpaddb %3, %4, %1\n\tvpaddb %5, %6, %2\n\tvpdpbusd %2, %1, %0"
      : "+v"(sum), "=&v"(left), "=&v"(right)
      : "v"(a), "v"(b), "v"(c), "v"(d));
  return sum;
}

BITFOLD_INLINE I32 round_to_int(F32 value) {
  return bits_as<I32>(_mm512_cvtps_epi32(value));
}

BITFOLD_INLINE uint64_t first_lanes(int64_t count) {
  return _bzhi_u64(~uint64_t{0}, count);
}

// A masked access that straddles two cache lines pays for both, so short ones use half a vector.
BITFOLD_INLINE Bytes load_bytes(const uint8_t* from, int64_t count) {
  if (count <= 32) {
    return bits_as<Bytes>(
        _mm512_zextsi256_si512(_mm256_maskz_loadu_epi8(first_lanes(count), from)));
  }
  return bits_as<Bytes>(_mm512_maskz_loadu_epi8(first_lanes(count), from));
}

BITFOLD_INLINE void store_bytes(uint8_t* to, Bytes value, int64_t count) {
  if (count == 64) {
    store(to, value);
  } else if (count <= 32) {
    _mm256_mask_storeu_epi8(to, first_lanes(count), _mm512_castsi512_si256(raw(value)));
  } else {
    _mm512_mask_storeu_epi8(to, first_lanes(count), raw(value));
  }
}

#define BITFOLD_BYTE_MASKS

/// Replaces some lanes from memory. The others are not read, and so may lie anywhere.
BITFOLD_INLINE Bytes merge_bytes(Bytes others, intptr_t address, uint64_t lanes) {
  return bits_as<Bytes>(_mm512_mask_loadu_epi8(raw(others), lanes, bits_as<const void*>(address)));
}

BITFOLD_INLINE F32 load_floats(const float* from, int64_t count) {
  if (__builtin_constant_p(count) && count == kLanes) return load<F32>(from);
  return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

BITFOLD_INLINE void store_floats(float* to, F32 value, int64_t count) {
  if (__builtin_constant_p(count) && count == kLanes) return store(to, value);
  _mm512_mask_storeu_ps(to, first_lanes(count), value);
}

BITFOLD_INLINE I32 load_widened(const uint8_t* from, int64_t count) {
  const bool whole = __builtin_constant_p(count) && count == kLanes;
  const __m128i bytes =
      whole ? load<__m128i>(from) : _mm_maskz_loadu_epi8(first_lanes(count), from);
  return bits_as<I32>(_mm512_cvtepu8_epi32(bytes));
}

/// Packing and unpacking work within 128 bits, which transposes a 4 x 4 matrix of 32-bit lanes.
BITFOLD_INLINE Bytes transpose_lanes(__m512i value) {
  const __m512i order = raw(I32{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15});
  return bits_as<Bytes>(_mm512_permutexvar_epi32(order, value));
}

BITFOLD_INLINE Bytes narrow(I32 a, I32 b, I32 c, I32 d, int32_t zero_point) {
  const __m512i zero = _mm512_set1_epi16(static_cast<int16_t>(zero_point));
  const __m512i low = _mm512_adds_epi16(_mm512_packs_epi32(raw(a), raw(b)), zero);
  const __m512i high = _mm512_adds_epi16(_mm512_packs_epi32(raw(c), raw(d)), zero);
  return transpose_lanes(_mm512_packus_epi16(low, high));
}

BITFOLD_INLINE Bytes before_interleave(Bytes channels) {
  return transpose_lanes(raw(channels));
}

BITFOLD_INLINE void interleave(const Bytes (&taps)[kGroup], I32 (&inputs)[4]) {
  const __m512i low = _mm512_unpacklo_epi8(raw(taps[0]), raw(taps[1]));
  const __m512i high = _mm512_unpackhi_epi8(raw(taps[0]), raw(taps[1]));
  const __m512i next_low = _mm512_unpacklo_epi8(raw(taps[2]), raw(taps[3]));
  const __m512i next_high = _mm512_unpackhi_epi8(raw(taps[2]), raw(taps[3]));
  inputs[0] = bits_as<I32>(_mm512_unpacklo_epi16(low, next_low));
  inputs[1] = bits_as<I32>(_mm512_unpackhi_epi16(low, next_low));
  inputs[2] = bits_as<I32>(_mm512_unpacklo_epi16(high, next_high));
  inputs[3] = bits_as<I32>(_mm512_unpackhi_epi16(high, next_high));
}

BITFOLD_INLINE Bytes look_up(const uint8_t* table, Bytes index) {
  // Byte permutes would need VBMI, so look up pairs of entries as words, and pick one of each.
  using Words = uint16_t __attribute__((vector_size(kVectorBytes)));
  const auto look_up_words = [&](Words indices) {
    const auto half = [&](const uint8_t* entries) {
      return bits_as<Words>(_mm512_permutex2var_epi16(load<__m512i>(entries), raw(indices >> 1),
                                                      load<__m512i>(entries + 64)));
    };
    const Words pairs = indices < 128 ? half(table) : half(table + 128);
    return (indices & 1) == 0 ? pairs & 255 : pairs >> 8;
  };
  const auto words = bits_as<Words>(index);
  return bits_as<Bytes>(look_up_words(words & 255) | (look_up_words(words >> 8) << 8));
}

BITFOLD_INLINE Bytes load_short_table(const uint8_t* table) {
  return bits_as<Bytes>(_mm512_broadcast_i32x4(load<__m128i>(table)));
}

BITFOLD_INLINE Bytes look_up_short(Bytes table, Bytes index) {
  return bits_as<Bytes>(_mm512_shuffle_epi8(raw(table), raw(index)));
}

BITFOLD_INLINE F32 look_up_floats(const float* table, int64_t entries, I32 index) {
  // A permute reads 32 entries, and a few of them are quicker than a gather.
  F32 result = _mm512_permutex2var_ps(load<F32>(table), raw(index), load<F32>(table + 16));
  for (int first = 32; first < entries; first += 32) {
    const F32 later =
        _mm512_permutex2var_ps(load<F32>(table + first), raw(index), load<F32>(table + first + 16));
    result = index < first ? result : later;
  }
  return result;
}

}  // namespace bitfold::BITFOLD_SET
