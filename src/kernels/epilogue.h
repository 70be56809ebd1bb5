#pragma once

#include <cstdint>

#include "kernels/elementwise.h"

namespace bitfold {

/// kSums is for the output of a GEMM, which then skips all but the bias and writes whole vectors.
enum class Storage : uint8_t { kNone, kBytes, kFloats, kSums };

/// The parameters of one sample or token of a dynamically quantized input.
struct DynamicRange {
  float scale;
  int32_t zero_point;
};

/// What becomes of a layer's sums while they are still in registers. In order:
///
///     sum = bias[column] + products                      in int32, or in float
///     sum -= weight_zeros[column] * window_sums[pixel]   for weights whose zero points are apart
///     sum -= weight_sums[column] * range.zero_point      for a dynamic input
///     y = float(sum) * scale[column]                     for int32 sums
///     y = fma(y, range.scale, offset[column])            for a dynamic input
///     y = fma(residual - residual_zero, residual_scale, y)
///     y = activation(y) * activation_scale[column]
///     y = clip(y, low, high)
///     output = y, or saturate(round(y) + zero_point)
struct Epilogue {
  /// What is indexed by column is padded to whole vectors, or for depthwise layers to whole blocks.
  const void* bias = nullptr;
  const float* scale = nullptr;

  const int32_t* weight_zeros = nullptr;
  const float* window_sums = nullptr;
  int64_t pixel_outputs = 0;

  const int32_t* weight_sums = nullptr;
  const float* offset = nullptr;
  /// One for each `range_outputs` of the output. A convolution pads each image with its zero point.
  const DynamicRange* ranges = nullptr;
  int64_t range_outputs = 0;

  /// Laid out as the output is.
  const void* residual = nullptr;
  Storage residual_storage = Storage::kNone;
  int32_t residual_zero = 0;
  float residual_scale = 1;

  bool activate = false;
  Unary activation{};
  /// Those of a kLeakyRelu, for each column.
  const float* slopes = nullptr;
  /// Null without an activation. With one, only a GELU that goes to floats may do without.
  const float* activation_scale = nullptr;

  /// Bytes may do without, if |y| is known to fit an int32.
  bool clip = false;
  float low = 0;
  float high = 0;

  void* output = nullptr;
  Storage output_storage = Storage::kFloats;
  int32_t zero_point = 0;
};

}  // namespace bitfold
