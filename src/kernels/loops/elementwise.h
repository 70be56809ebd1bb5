#pragma once

#include BITFOLD_ISA_HEADER
#include "kernels/elementwise.h"

namespace bitfold::BITFOLD_SET {

/// Calls `body(first, count)` for each stretch of `kWidth` elements, and then for the rest.
template <int kWidth, class Body>
BITFOLD_INLINE void in_stretches(int64_t count, const Body& body) {
  int64_t first = 0;
  for (; first + kWidth <= count; first += kWidth) body(first, int64_t{kWidth});
  if (first < count) body(first, count - first);
}

/// NaN stays NaN.
BITFOLD_INLINE F32 clip(F32 x, float low, float high) {
  return min(splat(high), max(splat(low), x));
}

/// Rounds for narrow(), between limits that keep within an int32. NaN becomes `low`.
BITFOLD_INLINE I32 round_between(F32 x, float low, float high) {
  return round_to_int(min(max(x, splat(low)), splat(high)));
}

/// Splits x into `n ln 2 + r`, and gives `e^r - 1`, by its Taylor series.
BITFOLD_INLINE F32 reduced_expm1(F32 x, I32& n) {
  n = round_to_int(x * 1.442695041F);
  // The first part of ln 2 is so short that its product with n is exact.
  const F32 r = (x - to_float(n) * 0.693359375F) + to_float(n) * 2.12194440e-4F;
  F32 series = splat(1.0F / 5040);
  constexpr float kTerms[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F};
  BITFOLD_UNROLL
  for (const float term : kTerms) series = fma(series, r, splat(term));
  return series * r;
}

BITFOLD_INLINE F32 power_of_two(I32 n) {
  return bits_as<F32>(bits_as<U32>(n + 127) << 23);
}

BITFOLD_INLINE F32 exp(F32 x) {
  I32 n;
  const F32 fraction = reduced_expm1(clip(x, -104.0F, 89.0F), n) + 1.0F;
  // In two halves, so that results overflow and underflow as they should.
  const I32 half = n >> 1;
  return fraction * power_of_two(half) * power_of_two(n - half);
}

/// For x up to 20.
BITFOLD_INLINE F32 expm1(F32 x) {
  I32 n;
  const F32 reduced = reduced_expm1(clip(x, -20.0F, 20.0F), n);
  return fma(reduced, power_of_two(n), power_of_two(n) - 1.0F);
}

BITFOLD_INLINE F32 tanh(F32 x) {
  const F32 grown = expm1(2.0F * x);
  return grown / (grown + 2.0F);
}

BITFOLD_INLINE F32 abs(F32 x) {
  return bits_as<F32>(bits_as<U32>(x) & 0x7FFFFFFFU);
}

BITFOLD_INLINE F32 with_sign_of(F32 sign, F32 magnitude) {
  return bits_as<F32>(bits_as<U32>(magnitude) | (bits_as<U32>(sign) & 0x80000000U));
}

/// The coefficients start with that of the highest power.
template <int kCount>
BITFOLD_INLINE F32 polynomial(F32 x, const float (&coefficients)[kCount]) {
  F32 sum = splat(coefficients[0]);
  BITFOLD_UNROLL
  for (int i = 1; i < kCount; ++i) sum = fma(sum, x, splat(coefficients[i]));
  return sum;
}

/// With x = m 2^n and m within a factor of sqrt 2 of 1, `ln m = 2 atanh((m - 1) / (m + 1))`.
BITFOLD_INLINE F32 log(F32 x) {
  constexpr uint32_t kSqrtHalf = 0x3F3504F3;
  const I32 is_tiny = x < 0x1p-126F;
  const U32 above = bits_as<U32>(is_tiny ? x * 0x1p24F : x) - kSqrtHalf;
  const F32 n = to_float((bits_as<I32>(above) >> 23) - (is_tiny & 24));
  const F32 m = bits_as<F32>((above & 0x7FFFFFU) + kSqrtHalf);
  const F32 s = (m - 1.0F) / (m + 1.0F);
  const F32 series = polynomial(s * s, {2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F});
  const F32 finite = fma(n, splat(0.693147181F), s * series);
  const F32 positive = x < __builtin_inff() ? finite : x;
  return x > 0.0F ? positive : x == 0.0F ? splat(-__builtin_inff()) : splat(__builtin_nanf(""));
}

/// Its Taylor series near zero, and elsewhere formula 7.1.26 of Abramowitz and Stegun.
BITFOLD_INLINE F32 erf(F32 x) {
  const F32 square = x * x;
  const F32 near =
      x * 1.128379167F *
      polynomial(square, {-1.0F / 1320, 1.0F / 216, -1.0F / 42, 0.1F, -1.0F / 3, 1.0F});
  const F32 t = 1.0F / fma(abs(x), splat(0.3275911F), splat(1.0F));
  const F32 tail =
      t * polynomial(t, {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F});
  return square < 0.25F ? near : with_sign_of(x, 1.0F - tail * exp(-min(splat(20.0F), square)));
}

/// Ties go to the even side. From 2^23 on every float is whole.
BITFOLD_INLINE F32 round_whole(F32 x) {
  return abs(x) < 0x1p23F ? with_sign_of(x, (abs(x) + 0x1p23F) - 0x1p23F) : x;
}

BITFOLD_INLINE F32 floor(F32 x) {
  const F32 whole = round_whole(x);
  return whole > x ? whole - 1.0F : whole;
}

BITFOLD_INLINE F32 softplus(F32 x) {
  const F32 small = exp(-abs(x));
  const F32 sum = 1.0F + small;
  // The second term gives back what the sum has rounded away.
  return max(x, F32{}) + (log(sum) + (small - (sum - 1.0F)) / sum);
}

BITFOLD_INLINE F32 magnitude(F32 x) {
  return bits_as<F32>(bits_as<U32>(x) & 0x7FFFFFFFU);
}

// The next few work in place on several vectors, step by step. One vector's chain of operations is
// too long for the CPU to overlap with enough others by itself.

/// Replaces each x by the polynomial with these terms, of which the highest power comes first.
template <int kTerms, int kCount>
BITFOLD_INLINE void horner(const float (&terms)[kTerms], F32 (&x)[kCount]) {
  F32 sums[kCount];
  BITFOLD_UNROLL
  for (F32& sum : sums) sum = splat(terms[0]);
  BITFOLD_UNROLL
  for (int term = 1; term < kTerms; ++term) {
    BITFOLD_UNROLL
    for (int i = 0; i < kCount; ++i) sums[i] = fma(sums[i], x[i], splat(terms[term]));
  }
  BITFOLD_UNROLL
  for (int i = 0; i < kCount; ++i) x[i] = sums[i];
}

/// `2^x` for x from -127, where it is exactly 0, to 0: right to 2e-7 of itself, at half the cost of
/// exp().
template <int kCount>
BITFOLD_INLINE void exp2_of_negative(F32 (&x)[kCount]) {
  // Adding this rounds x, and leaves the exponent field of its power in the low bits.
  constexpr float kShift = 0x1.8p23F + 127;
  // The minimax fit on [-1/2, 1/2].
  constexpr float kTerms[] = {0.00132647913F, 0.00967153721F, 0.0555073395F,
                              0.240222424F,   0.693147004F,   1};
  F32 shifted[kCount];
  BITFOLD_UNROLL
  for (int i = 0; i < kCount; ++i) shifted[i] = x[i] + kShift;
  BITFOLD_UNROLL
  for (int i = 0; i < kCount; ++i) x[i] -= shifted[i] - kShift;
  horner(kTerms, x);
  BITFOLD_UNROLL
  for (int i = 0; i < kCount; ++i) x[i] *= bits_as<F32>(bits_as<U32>(shifted[i]) << 23);
}

// Either GELU is `max(x, 0) - |x| Q(|x|)`, where Q is the tail of a distribution. These are minimax
// fits of log2 Q on [0, 6], weighted so that GELU is right to 3e-7.
inline constexpr float kNormalTail[] = {2.5031055e-05F, -0.000699136639F, 0.00785371102F,
                                        -0.0530701801F, -0.459014148F,    -1.15112877F,
                                        -0.999999523F};
inline constexpr float kTanhTail[] = {-2.47616517e-05F, 0.000413300208F, -0.00227641268F,
                                      0.00329780043F,   0.00451597059F,  -0.0499028228F,
                                      -0.459596902F,    -1.15107155F,    -1.00000048F};

template <int kCount, int kTerms>
BITFOLD_INLINE void gelu_vectors(const float (&log_tail)[kTerms], const float* x, float* y,
                                 int64_t lanes) {
  const auto distance = [&](int64_t i) BITFOLD_LAMBDA {
    // As integers, since GCC makes two instructions of a float minimum with a constant.
    const I32 bits = bits_as<I32>(magnitude(load_floats(x + i * kLanes, lanes)));
    return bits_as<F32>(min(bits, bits_as<I32>(splat(6.0F))));
  };
  F32 tails[kCount];
  BITFOLD_UNROLL
  for (int64_t i = 0; i < kCount; ++i) tails[i] = distance(i);
  horner(log_tail, tails);
  exp2_of_negative(tails);
  BITFOLD_UNROLL
  for (int64_t i = 0; i < kCount; ++i) {
    tails[i] = fma(-distance(i), tails[i], max(F32{}, load_floats(x + i * kLanes, lanes)));
  }
  BITFOLD_UNROLL
  for (int64_t i = 0; i < kCount; ++i) store_floats(y + i * kLanes, tails[i], lanes);
}

template <int kTerms>
void gelu(const float (&log_tail)[kTerms], const float* x, float* y, int64_t count) {
  constexpr int64_t kTogether = kLanes / 2;
  int64_t i = 0;
  for (; i + kTogether * kLanes <= count; i += kTogether * kLanes) {
    gelu_vectors<kTogether>(log_tail, x + i, y + i, kLanes);
  }
  for (; i < count; i += kLanes) {
    gelu_vectors<1>(log_tail, x + i, y + i, min<int64_t>(count - i, kLanes));
  }
}

BITFOLD_INLINE F32 sqrt(F32 x) {
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

inline void unary(Unary unary, const float* x, float* y, int64_t count) {
  const auto map = [&](auto function) {
    in_stretches<kLanes>(count, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
      store_floats(y + i, function(load_floats(x + i, lanes)), lanes);
    });
  };
  const float alpha = unary.alpha;
  const float beta = unary.beta;
  switch (unary.op) {
    case UnaryOp::kClip:
      return map([=](F32 v) { return clip(v, alpha, beta); });
    case UnaryOp::kLeakyRelu:
      return map([=](F32 v) { return v < 0.0F ? v * alpha : v; });
    case UnaryOp::kHardSigmoid:
      return map([=](F32 v) { return clip(v * alpha + beta, 0, 1); });
    case UnaryOp::kHardSwish:
      return map([](F32 v) { return v * clip(v * (1.0F / 6) + 0.5F, 0, 1); });
    case UnaryOp::kGelu:
      return gelu(kNormalTail, x, y, count);
    case UnaryOp::kGeluTanh:
      return gelu(kTanhTail, x, y, count);
    case UnaryOp::kSigmoid:
      return map([](F32 v) { return 1.0F / (1.0F + exp(-v)); });
    case UnaryOp::kSwish:
      return map([](F32 v) { return v / (1.0F + exp(-v)); });
    case UnaryOp::kTanh:
      return map([](F32 v) { return tanh(v); });
    case UnaryOp::kExp:
      return map([](F32 v) { return exp(v); });
    case UnaryOp::kSqrt:
      return map([](F32 v) { return sqrt(v); });
    case UnaryOp::kAbs:
      return map([](F32 v) { return abs(v); });
    case UnaryOp::kNeg:
      return map([](F32 v) { return -v; });
    case UnaryOp::kReciprocal:
      return map([](F32 v) { return 1.0F / v; });
    case UnaryOp::kLog:
      return map([](F32 v) { return log(v); });
    case UnaryOp::kErf:
      return map([](F32 v) { return erf(v); });
    case UnaryOp::kFloor:
      return map([](F32 v) { return floor(v); });
    case UnaryOp::kCeil:
      return map([](F32 v) { return -floor(-v); });
    case UnaryOp::kRound:
      return map([](F32 v) { return round_whole(v); });
    case UnaryOp::kSoftplus:
      return map([](F32 v) { return softplus(v); });
    case UnaryOp::kElu:
      return map([=](F32 v) { return beta * (v > 0.0F ? v : alpha * expm1(v)); });
  }
}

/// Calls `loop` with the function of two vectors that `op` names.
template <class Loop>
BITFOLD_INLINE void with_operation(BinaryOp op, const Loop& loop) {
  switch (op) {
    case BinaryOp::kAdd:
      return loop([](F32 a, F32 b) { return a + b; });
    case BinaryOp::kSub:
      return loop([](F32 a, F32 b) { return a - b; });
    case BinaryOp::kMul:
      return loop([](F32 a, F32 b) { return a * b; });
    case BinaryOp::kDiv:
      return loop([](F32 a, F32 b) { return a / b; });
    // A NaN on either side comes through: `a <= infinity` is false only for NaN.
    case BinaryOp::kMin:
      return loop([](F32 a, F32 b) { return a <= __builtin_inff() ? min(a, b) : a; });
    case BinaryOp::kMax:
      return loop([](F32 a, F32 b) { return a <= __builtin_inff() ? max(a, b) : a; });
    case BinaryOp::kPRelu:
      return loop([](F32 a, F32 b) { return a < 0.0F ? a * b : a; });
  }
}

inline void binary(BinaryOp op, Stream<float> a, Stream<float> b, float* y, int64_t count) {
  with_operation(op, [=](auto function) {
    in_stretches<kLanes>(count, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
      const F32 left = a.repeated ? splat(*a.data) : load_floats(a.data + i, lanes);
      const F32 right = b.repeated ? splat(*b.data) : load_floats(b.data + i, lanes);
      store_floats(y + i, function(left, right), lanes);
    });
  });
}

/// Fills `y` with `lanes_at(first, count) + zero_point`, saturated.
template <class Lanes>
BITFOLD_INLINE void produce_bytes(uint8_t* y, int64_t count, int32_t zero_point,
                                  const Lanes& lanes_at) {
  in_stretches<kVectorBytes>(count, [&](int64_t i, int64_t bytes) BITFOLD_LAMBDA {
    I32 q[4] = {};
    BITFOLD_UNROLL
    for (int64_t v = 0; v < 4; ++v) {
      if (v * kLanes < bytes)
        q[v] = lanes_at(i + v * kLanes, min<int64_t>(bytes - v * kLanes, kLanes));
    }
    store_bytes(y + i, narrow(q[0], q[1], q[2], q[3], zero_point), bytes);
  });
}

inline void byte_binary(const ByteBinary& binary, Stream<uint8_t> a, Stream<uint8_t> b, uint8_t* y,
                        int64_t count) {
  with_operation(binary.op, [=, k = binary](auto function) {
    produce_bytes(y, count, k.zero_point, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
      const I32 left = a.repeated ? splat(int32_t{*a.data}) : load_widened(a.data + i, lanes);
      const I32 right = b.repeated ? splat(int32_t{*b.data}) : load_widened(b.data + i, lanes);
      const F32 result =
          function(to_float(left - k.a_zero) * k.a_scale, to_float(right - k.b_zero) * k.b_scale);
      return round_between(result, k.low, k.high);
    });
  });
}

inline void lookup(const uint8_t* table, const uint8_t* x, uint8_t* y, int64_t count) {
  in_stretches<kVectorBytes>(count, [&](int64_t i, int64_t bytes) BITFOLD_LAMBDA {
    store_bytes(y + i, look_up(table, load_bytes(x + i, bytes)), bytes);
  });
}

inline void quantize(const float* x, float scale, int32_t zero_point, int32_t highest, uint8_t* y,
                     int64_t count) {
  const auto high = static_cast<float>(highest - zero_point);
  produce_bytes(y, count, zero_point, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
    return round_between(load_floats(x + i, lanes) / scale, -255, high);
  });
}

inline void dequantize(const uint8_t* x, float scale, int32_t zero_point, float* y, int64_t count) {
  in_stretches<kLanes>(count, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
    store_floats(y + i, to_float(load_widened(x + i, lanes) - zero_point) * scale, lanes);
  });
}

inline void widen(const uint8_t* x, int16_t* y, int64_t count) {
  using Narrow = uint8_t __attribute__((vector_size(2 * kLanes)));
  using Wide = int16_t __attribute__((vector_size(kVectorBytes)));
  int64_t i = 0;
  for (; i + int64_t{sizeof(Narrow)} <= count; i += sizeof(Narrow)) {
    store(y + i, __builtin_convertvector(load<Narrow>(x + i), Wide));
  }
  for (; i < count; ++i) y[i] = x[i];
}

}  // namespace bitfold::BITFOLD_SET
