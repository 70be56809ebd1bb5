// The operators that only training graphs have. All images are channels-last.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "base/arithmetic.h"
#include "ops/operator.h"
#include "train/kernels/training_kernels.h"

namespace bitfold {

/// `(x, weights, bias)`: a convolution, with weights as [kernel..., inputs of a group, outputs], or
/// with a matrix of weights a product along the last axis. It has a Conv's attributes, and may have
/// "relu" (unless it is depthwise) and kBfloat16.
inline constexpr std::string_view kLayerOp = "bitfold.Layer";
/// `(dy, weights with their channels swapped)`, and `(x, dy)`. Both have the layer's attributes,
/// and its "input_shape" and "weight_shape". Depthwise weights are not swapped.
inline constexpr std::string_view kLayerInputGradientOp = "bitfold.LayerInputGradient";
inline constexpr std::string_view kLayerWeightGradientOp = "bitfold.LayerWeightGradient";
/// With the same attributes: from the gradient of each window's patch, that of the input.
inline constexpr std::string_view kPatchesGradientOp = "bitfold.PatchesGradient";
inline constexpr std::string_view kBfloat16 = "bfloat16";

/// `(x, y, dy)`, with the pool's attributes and "largest" for a MaxPool.
inline constexpr std::string_view kPoolGradientOp = "bitfold.PoolGradient";
/// `(at, dy)`, with the fields of a Unary as attributes; see TrainingKernels::unary_gradient.
inline constexpr std::string_view kUnaryGradientOp = "bitfold.UnaryGradient";
/// `(x, scale)`, with the "lowest" and "highest" code less the zero point.
inline constexpr std::string_view kFakeQuantizeOp = "bitfold.FakeQuantize";
/// `(x, scale, dy) -> (dx, dscale)`.
inline constexpr std::string_view kFakeQuantizeGradientOp = "bitfold.FakeQuantizeGradient";
/// `(x) ->` its sum over all axes but the last.
inline constexpr std::string_view kColumnSumsOp = "bitfold.ColumnSums";
/// `(dy, indices)`: the gradient of a Gather along "axis" from an array of "input_shape".
inline constexpr std::string_view kScatterOp = "bitfold.Scatter";

/// `(x, gain, offset) -> (y, [mean, variance])`, over all axes but the last.
inline constexpr std::string_view kBatchNormOp = "bitfold.BatchNorm";
/// `(x, gain, [mean, variance], dy) -> (dx, dgain, doffset)`.
inline constexpr std::string_view kBatchNormGradientOp = "bitfold.BatchNormGradient";

/// `(scores, teacher's scores, labels) -> (loss, dscores)`. "distill" is the share of the
/// Kullback-Leibler divergence from the teacher at "temperature", and the rest is cross-entropy.
/// An input with no share may be left out.
inline constexpr std::string_view kClassLossOp = "bitfold.ClassLoss";
/// `(y, teacher's y, each element's part or nothing) -> (loss, dy)`: the mean, over "parts", of the
/// noise power over the signal's.
inline constexpr std::string_view kNoiseLossOp = "bitfold.NoiseLoss";

/// Makes them known to the executor. Calling it again does nothing.
void register_training_operators();

std::span<const Operator> layer_operators();
std::span<const Operator> pointwise_gradient_operators();
std::span<const Operator> batch_norm_operators();
std::span<const Operator> loss_operators();

inline const TrainingKernels& kernels_for(const Binding& binding) {
  return training_kernels(binding.kernels, binding.node.has(kBfloat16));
}

/// Threads sum this many parts, so that the total does not depend on how many threads there are.
inline constexpr int64_t kSumParts = 16;

constexpr int64_t partial_sum_floats(int64_t width) {
  return kSumParts * round_up(width, 16);
}

/// `add(begin, end, sums)` adds some of `count` items to `width` sums. `scratch` has room for
/// partial_sum_floats().
template <class Add>
void sum_in_parts(ThreadPool& pool, int64_t count, int64_t width, float* scratch, float* totals,
                  const Add& add) {
  const int64_t stride = partial_sum_floats(width) / kSumParts;
  pool.for_each(kSumParts, [&](int64_t part, int) {
    std::fill_n(scratch + part * stride, width, 0.0F);
    add(part * count / kSumParts, (part + 1) * count / kSumParts, scratch + part * stride);
  });
  std::copy_n(scratch, width, totals);
  for (int64_t part = 1; part < kSumParts; ++part) {
    for (int64_t i = 0; i < width; ++i) totals[i] += scratch[part * stride + i];
  }
}

}  // namespace bitfold
