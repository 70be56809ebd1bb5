// The activations that are common enough after a layer for an epilogue of their own.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/loops/elementwise.h"

namespace bitfold::BITFOLD_SET {

/// Sets `y[i] = step(i)` for all before the next step starts on any. A curve is a long chain of
/// dependent steps, and one chain at a time would leave the core waiting.
template <int kCount, class Step>
BITFOLD_INLINE void in_lockstep(F32 (&y)[kCount], const Step& step) {
  BITFOLD_UNROLL
  for (int64_t i = 0; i < kCount; ++i) y[i] = opaque(step(i));
}

/// `1 + exp(-x)` to three parts in a million, in half the steps that exp() would take.
template <int kCount>
BITFOLD_INLINE void logistic_divisors(const F32 (&x)[kCount], F32 (&y)[kCount]) {
  const F32 rounder = splat(0x1.8p23F);
  const F32 factor = splat(-1.442695041F);
  const F32 low = opaque(splat(-86.0F));
  const F32 high = opaque(splat(86.0F));
  F32 rest[kCount];
  F32 whole[kCount];
  in_lockstep(rest, [&](int64_t i) BITFOLD_LAMBDA { return min(high, max(low, x[i])); });
  in_lockstep(whole, [&](int64_t i) BITFOLD_LAMBDA { return fma(rest[i], factor, rounder); });
  in_lockstep(rest,
              [&](int64_t i) BITFOLD_LAMBDA { return fma(rest[i], factor, rounder - whole[i]); });
  // The quartic that is nearest to 2^rest, relatively, from -1/2 to 1/2.
  constexpr float kTerms[] = {0.0095701F, 0.0559179F, 0.24024745F, 0.69312181F, 0.99999926F};
  BITFOLD_UNROLL
  for (int term = 1; term < 5; ++term) {
    in_lockstep(y, [&](int64_t i) BITFOLD_LAMBDA {
      return fma(term == 1 ? splat(kTerms[0]) : y[i], rest[i], splat(kTerms[term]));
    });
  }
  in_lockstep(y, [&](int64_t i) BITFOLD_LAMBDA {
    return 1.0F + bits_as<F32>(bits_as<U32>(y[i]) + (bits_as<U32>(whole[i]) << 23));
  });
}

/// Whether bend_rows() covers this epilogue's activation, and nothing is added before it.
BITFOLD_INLINE bool has_quick_curve(const Epilogue& e) {
  const UnaryOp op = e.activation.op;
  return e.residual_storage == Storage::kNone && e.weight_zeros == nullptr &&
         (!e.activate || op == UnaryOp::kSwish || op == UnaryOp::kSigmoid ||
          op == UnaryOp::kHardSwish || op == UnaryOp::kLeakyRelu);
}

/// The activation and its scale, on rows of kVectors that start at `column`.
template <int kVectors, int kCount>
BITFOLD_INLINE void bend_rows(F32 (&y)[kCount], const Epilogue& e, int64_t column) {
  const auto of_column = [&](const float* values, int64_t i) BITFOLD_LAMBDA {
    return load<F32>(values + column + i % kVectors * kLanes);
  };
  const UnaryOp op = e.activation.op;
  F32 other[kCount];
  if (op == UnaryOp::kHardSwish) {
    const F32 zero = opaque(F32{});
    const F32 one = opaque(splat(1.0F));
    in_lockstep(other,
                [&](int64_t i) BITFOLD_LAMBDA { return fma(y[i], splat(1.0F / 6), splat(0.5F)); });
    in_lockstep(y, [&](int64_t i) BITFOLD_LAMBDA { return y[i] * min(one, max(zero, other[i])); });
  } else if (op == UnaryOp::kLeakyRelu) {
    in_lockstep(y, [&](int64_t i) BITFOLD_LAMBDA {
      return y[i] < 0.0F ? y[i] * of_column(e.slopes, i) : y[i];
    });
  } else {
    logistic_divisors(y, other);
    if (op == UnaryOp::kSigmoid) in_lockstep(y, [](int64_t) BITFOLD_LAMBDA { return splat(1.0F); });
    in_lockstep(y, [&](int64_t i) BITFOLD_LAMBDA { return y[i] / other[i]; });
  }
  in_lockstep(y, [&](int64_t i) BITFOLD_LAMBDA { return y[i] * of_column(e.activation_scale, i); });
}

}  // namespace bitfold::BITFOLD_SET
