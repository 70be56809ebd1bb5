// The loops that only training needs. Like the runtime's, they are one source, compiled once for
// each instruction set.
//
// A convolution and both its gradients are matrix products of three factors: the input, the weights
// and the output. Any two of them are packed and multiplied, and the sums are collected into the
// third. With Winograd's method each factor stands for 36 matrices, one for each tap.
#pragma once

#include <cstdint>

#include "kernels/elementwise.h"
#include "kernels/window.h"

namespace bitfold {

struct KernelSet;

/// A float matrix, or the Winograd transform of images or filters. Its columns are channels.
struct Factor {
  enum class Form {
    kMatrix,
    /// A row for each tile of channels-last images: the 6x6 pixels that it reads, or its own 4x4.
    kInputTiles,
    kOutputTiles,
    /// A row for each input channel of 3x3 filters.
    kFilters,
  };

  Form form;
  /// Only collect() writes to it.
  const float* data;
  int64_t columns;
  /// Floats from one row, or one pixel, to the next.
  int64_t stride;
  /// For filters: floats from one tap to the next.
  int64_t tap_stride;
  /// For tiles: an image's pixels and tiles, and where the first tile starts.
  int64_t height, width;
  int64_t tiles_y, tiles_x;
  int64_t top, left;
};

/// Some rows of a factor, and where their words or sums lie. A word is one float, or two bfloat16
/// values that are neighbours along the axis that a product sums over.
struct FactorBlock {
  const Factor* factor;
  int64_t first_row;
  int64_t rows;
  /// Of a panel.
  int64_t first_column;
  float* words;
  int64_t row_words;
  int64_t tap_words;
};

/// `sums[row][column] = sum of left[row * left_row + step * left_step] * panel[step][column]`.
/// Rows of the panel and of the sums are a whole panel wide.
struct PanelProduct {
  const float* left;
  int64_t left_row;
  int64_t left_step;
  const float* panel;
  int64_t steps;
  int64_t rows;
  int64_t columns;
  float* sums;
  bool accumulates;
  /// The words that the next product reads, which are fetched meanwhile.
  const float* upcoming;
};

/// One image, and the pixels at which a window has been over it.
struct WindowCall {
  const Window* window;
  const float* input;
  const float* output;
  /// As [tap][channel].
  const float* weights;
  const float* bias;
  const float* output_gradient;
  float* result;
  bool count_padding;
};

/// A row of `values -= rate * unit * direction + shrinkage * values`.
struct DescentCall {
  float* values;
  const float* gradient;
  float* momentum;
  /// Null for SGD, whose direction is the momentum itself.
  float* variance;
  const float* units;
  int64_t count;
  /// Each moment keeps this much of itself, and gains this much of the gradient or its square.
  float momentum_kept, momentum_gain;
  float variance_kept, variance_gain;
  /// Makes up for the variance's start at zero.
  float variance_correction;
  float rate;
  float shrinkage;
};

/// A row of `weights = (level of code - zero) * multiplier * scale`.
struct RoundingCall {
  /// Those of a linear grid are held within half a step of its ends.
  float* codes;
  float* weights;
  const float* zeros;
  const float* multipliers;
  const float* scales;
  int64_t count;
  /// Ascending; null for the whole numbers from `low` to `high`.
  const float* levels;
  int64_t level_count;
  float low, high;
};

struct TrainingKernels {
  const char* precision;
  int lanes;
  int panel_width;
  int values_per_word;

  /// All columns, for a product that sums over them.
  void (*pack_rows)(const FactorBlock& block);
  /// One panel of columns, for a product that sums over the rows.
  void (*pack_panel)(const FactorBlock& block);
  void (*multiply)(const PanelProduct& product);
  /// Writes one panel of sums to the factor. `bias` may be null.
  void (*collect)(const FactorBlock& block, const float* bias, bool relu);

  void (*depthwise)(const WindowCall& call);
  /// These five add to the result. The first takes an output gradient of [pixel][tap][channel].
  void (*patches_gradient)(const WindowCall& call);
  void (*depthwise_input_gradient)(const WindowCall& call);
  void (*depthwise_weight_gradient)(const WindowCall& call);
  void (*max_pool_gradient)(const WindowCall& call);
  void (*average_pool_gradient)(const WindowCall& call);

  /// `at` is the function's input for kLeakyRelu and kHardSwish, and else its output.
  void (*unary_gradient)(Unary unary, const float* at, const float* dy, float* dx, int64_t count);
  /// `y = scale * round(clamp(x / scale))`.
  void (*fake_quantize)(const float* x, float scale, Extremes codes, float* y, int64_t count);
  /// Returns the gradient of the scale.
  float (*fake_quantize_gradient)(const float* x, float scale, Extremes codes, const float* dy,
                                  float* dx, int64_t count);
  /// Adds each column's sum of `a * b`, or of `a` if `b` is null.
  void (*add_column_sums)(const float* a, const float* b, int64_t rows, int64_t columns,
                          float* sums);
  /// `y = a * terms[0] + terms[1]`, plus `b * terms[2]` unless `b` is null, with terms per column.
  void (*column_affine)(const float* a, const float* b, const float* terms, int64_t rows,
                        int64_t columns, float* y);

  void (*descend)(const DescentCall& call);
  void (*round_weights)(const RoundingCall& call);
  /// Adds the sum and the number of the values above `threshold` to `totals`.
  void (*add_above)(const float* values, int64_t count, float threshold, float* totals);
};

/// Those that go with a set of the runtime's. With `bfloat16`, they multiply in that if the CPU
/// can.
const TrainingKernels& training_kernels(const KernelSet& set, bool bfloat16);

}  // namespace bitfold
