// The activations that are common enough after a layer for an epilogue of their own.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/loops/elementwise.h"

namespace bitfold::BITFOLD_SET {

/// SiLU to three parts in a million, in half the steps that exp() would take.
BITFOLD_INLINE F32 quick_swish(F32 x) {
  constexpr float kRounder = 0x1.8p23F;
  const F32 power = min(max(x * -1.442695041F, splat(-60.0F)), splat(60.0F));
  const F32 shifted = power + kRounder;
  const F32 rest = power - (shifted - kRounder);
  // The quartic that is nearest to 2^rest, relatively, from -1/2 to 1/2.
  F32 fraction = splat(0.00957010361F);
  constexpr float kTerms[] = {0.0559179042F, 0.240247451F, 0.693121809F, 0.999999261F};
  BITFOLD_UNROLL
  for (const float term : kTerms) fraction = fma(fraction, rest, splat(term));
  return x / (1.0F + bits_as<F32>(bits_as<U32>(fraction) + (bits_as<U32>(shifted) << 23)));
}

/// Whether with_curve() covers this epilogue's activation, and nothing is added before it.
BITFOLD_INLINE bool has_quick_curve(const Epilogue& e) {
  return e.residual_storage == Storage::kNone && e.weight_zeros == nullptr &&
         (!e.activate || e.activation.op == UnaryOp::kSwish ||
          e.activation.op == UnaryOp::kHardSwish || e.slopes != nullptr);
}

/// Calls `loop(curve)`, where `curve(y, column)` is the activation and its scale.
template <class Loop>
BITFOLD_INLINE void with_curve(const Epilogue& e, const Loop& loop) {
  const auto scaled = [&](const auto& bend) BITFOLD_LAMBDA {
    loop([&, gains = e.activation_scale](F32 x, int64_t column)
             BITFOLD_LAMBDA { return bend(x, column) * load<F32>(gains + column); });
  };
  if (!e.activate) {
    loop([](F32 x, int64_t) BITFOLD_LAMBDA { return x; });
  } else if (e.activation.op == UnaryOp::kSwish) {
    scaled([](F32 x, int64_t) BITFOLD_LAMBDA { return quick_swish(x); });
  } else if (e.activation.op == UnaryOp::kHardSwish) {
    scaled([](F32 x, int64_t) BITFOLD_LAMBDA { return x * clip(x * (1.0F / 6) + 0.5F, 0, 1); });
  } else {
    scaled([slopes = e.slopes](F32 x, int64_t column)
               BITFOLD_LAMBDA { return x < 0.0F ? x * load<F32>(slopes + column) : x; });
  }
}

}  // namespace bitfold::BITFOLD_SET
