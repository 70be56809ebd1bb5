// The vector trait in plain C++, lane by lane. It defines what every other trait must compute.
#pragma once

namespace bitfold::BITFOLD_SET {
inline constexpr int kLanes = 4;
}  // namespace bitfold::BITFOLD_SET

#include "kernels/isa/vector.h"

namespace bitfold::BITFOLD_SET {

/// The width of a GEMM tile.
inline constexpr int kTileVectors = 2;
/// How many products dot() adds to each lane, and the type of the inputs that fill a lane.
inline constexpr int kGroup = 2;
using DotInput = int16_t;

/// `a * b + c`, rounded once.
BITFOLD_INLINE F32 fma(F32 a, F32 b, F32 c) {
  for (int i = 0; i < kLanes; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
}

/// `sum + a * b`, rounded as is fastest. Only float layers use it.
BITFOLD_INLINE F32 dot(F32 sum, F32 a, F32 b) {
  return sum + a * b;
}

/// Loads kGroup weights for each lane.
BITFOLD_INLINE I32 load_weights(const int8_t* weights) {
  using Narrow = int8_t __attribute__((vector_size(2 * kLanes)));
  using Wide = int16_t __attribute__((vector_size(kVectorBytes)));
  return bits_as<I32>(__builtin_convertvector(load<Narrow>(weights), Wide));
}

/// Adds to each lane the products of its kGroup inputs and weights, without saturating.
BITFOLD_INLINE I32 dot(I32 sum, I32 inputs, I32 weights) {
  // A byte times an int8 fits an int16, which even the plainest SIMD can multiply.
  using Wide = int16_t __attribute__((vector_size(kVectorBytes)));
  const I32 pairs = bits_as<I32>(bits_as<Wide>(inputs) * bits_as<Wide>(weights));
  return wrapping_add(sum, (bits_as<I32>(bits_as<U32>(pairs) << 16) >> 16) + (pairs >> 16));
}

/// Rounds to nearest, ties to even. Beyond +-2^22, only the sign and the being large are kept.
BITFOLD_INLINE I32 round_to_int(F32 value) {
  const F32 shift = splat(0x1.8p23F);
  const F32 held = min(max(value, splat(-0x1p22F)), splat(0x1p22F));
  return bits_as<I32>(held + shift) - bits_as<I32>(shift);
}

/// Each of these four touches only `count` elements, from 1 to a vector's worth.
BITFOLD_INLINE Bytes load_bytes(const uint8_t* from, int64_t count) {
  return count == kVectorBytes ? load<Bytes>(from) : load_part<Bytes>(from, count);
}

BITFOLD_INLINE void store_bytes(uint8_t* to, Bytes value, int64_t count) {
  count == kVectorBytes ? store(to, value) : store_part(to, value, count);
}

BITFOLD_INLINE F32 load_floats(const float* from, int64_t count) {
  return count == kLanes ? load<F32>(from) : load_part<F32>(from, 4 * count);
}

BITFOLD_INLINE void store_floats(float* to, F32 value, int64_t count) {
  count == kLanes ? store(to, value) : store_part(to, value, 4 * count);
}

/// Loads `count` bytes, one into each lane.
BITFOLD_INLINE I32 load_widened(const uint8_t* from, int64_t count) {
  I32 lanes{};
  for (int i = 0; i < count; ++i) lanes[i] = from[i];
  return lanes;
}

/// The lanes of four vectors plus a zero point, saturated to bytes.
BITFOLD_INLINE Bytes narrow(I32 a, I32 b, I32 c, I32 d, int32_t zero_point) {
  using Quarter = uint8_t __attribute__((vector_size(kLanes)));
  const auto quarter = [&](I32 lanes) {
    return bits_as<int32_t>(
        __builtin_convertvector(min(max(lanes + zero_point, splat(0)), splat(255)), Quarter));
  };
  return bits_as<Bytes>(I32{quarter(a), quarter(b), quarter(c), quarter(d)});
}

/// Reorders a block of channels so that interleave() leaves them in their natural order.
BITFOLD_INLINE Bytes before_interleave(Bytes channels) {
  return channels;
}

/// Turns kGroup taps of a block of channels into dot()'s inputs, a lane for each channel.
BITFOLD_INLINE void interleave(const Bytes (&taps)[kGroup], I32 (&inputs)[4]) {
  for (int i = 0; i < kVectorBytes; ++i) {
    inputs[i / kLanes][i % kLanes] = taps[0][i] | (taps[1][i] << 16);
  }
}

/// `table[index]` for each byte.
BITFOLD_INLINE Bytes look_up(const uint8_t* table, Bytes index) {
  for (int i = 0; i < kVectorBytes; ++i) index[i] = table[index[i]];
  return index;
}

/// A table of 16 entries, held in a register.
BITFOLD_INLINE Bytes load_short_table(const uint8_t* table) {
  return load<Bytes>(table);
}

BITFOLD_INLINE Bytes look_up_short(Bytes table, Bytes index) {
  for (int i = 0; i < kVectorBytes; ++i) index[i] = table[index[i]];
  return index;
}

/// `table[index]` for each lane. Of the table's 256 entries, only the first `entries` are asked
/// for.
BITFOLD_INLINE F32 look_up_floats(const float* table, int64_t /*entries*/, I32 index) {
  return F32{table[index[0]], table[index[1]], table[index[2]], table[index[3]]};
}

}  // namespace bitfold::BITFOLD_SET
