// The epilogue from int32 through a common activation to bytes.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/loops/elementwise.h"

namespace bitfold::BITFOLD_SET {

/// SiLU to one part in 10,000, which is far finer than a byte.
BITFOLD_INLINE F32 rough_swish(F32 x) {
  constexpr float kRounder = 0x1.8p23F;
  const F32 power = min(max(x * -1.442695041F, splat(-60.0F)), splat(60.0F));
  const F32 shifted = power + kRounder;
  const F32 rest = power - (shifted - kRounder);
  // The cubic that is nearest to 2^rest, relatively, from -1/2 to 1/2.
  const F32 fraction =
      fma(fma(fma(splat(0.05517167F), rest, splat(0.24261113F)), rest, splat(0.69326099F)), rest,
          splat(0.99992807F));
  return x / (1.0F + bits_as<F32>(bits_as<U32>(fraction) + (bits_as<U32>(shifted) << 23)));
}

/// Whether finish_curve() covers this epilogue.
BITFOLD_INLINE bool has_quick_curve(const Epilogue& e) {
  const UnaryOp op = e.activation.op;
  return e.activate && e.output_storage == Storage::kBytes &&
         e.residual_storage == Storage::kNone && e.weight_zeros == nullptr &&
         e.weight_sums == nullptr &&
         (op == UnaryOp::kSwish || op == UnaryOp::kHardSwish || op == UnaryOp::kLeakyRelu);
}

/// `rows[r]` is where row `r` starts in `output`.
template <int kVectors>
[[gnu::noinline]] void finish_curve(const I32* sums, int64_t count, const Epilogue& e,
                                    int64_t column, int64_t columns, uint8_t* output,
                                    const int32_t* rows) {
  const float* scale = e.scale + column;
  const float* gain = e.activation_scale + column;
  const float low = e.low;
  const float high = e.high;
  const int32_t zero_point = e.zero_point;
  const auto through = [&](const auto& curve) BITFOLD_LAMBDA {
    for (int64_t r = 0; r < count; ++r, sums += kVectors) {
      I32 q[kVectors];
      BITFOLD_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) {
        const F32 y = curve(to_float(sums[v]) * load<F32>(scale + v * kLanes), v * kLanes);
        q[v] = round_between(y * load<F32>(gain + v * kLanes), low, high);
      }
      store_bytes(output + rows[r],
                  narrow(q[0], q[1 % kVectors], q[2 % kVectors], q[3 % kVectors], zero_point),
                  columns);
    }
  };
  if (e.activation.op == UnaryOp::kSwish) {
    through([](F32 x, int64_t) BITFOLD_LAMBDA { return rough_swish(x); });
  } else if (e.activation.op == UnaryOp::kHardSwish) {
    through([](F32 x, int64_t) BITFOLD_LAMBDA { return x * clip(x * (1.0F / 6) + 0.5F, 0, 1); });
  } else {
    through([slopes = e.slopes + column](F32 x, int64_t at)
                BITFOLD_LAMBDA { return x < 0.0F ? x * load<F32>(slopes + at) : x; });
  }
}

}  // namespace bitfold::BITFOLD_SET
