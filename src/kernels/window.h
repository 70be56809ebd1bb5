// Kernels that slide a window over each channel of a channels-last image by itself.
#pragma once

#include <cstdint>

#include "kernels/epilogue.h"

namespace bitfold {

/// A sliding window along one axis.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
};

struct Window {
  WindowAxis y;
  WindowAxis x;
  int64_t channels = 0;
};

/// Some rows and channels of one image's output. `first_channel` is a multiple of the block.
struct WindowPart {
  int64_t image;
  int64_t first_row;
  int64_t end_row;
  int64_t first_channel;
  int64_t end_channel;
};

struct DepthwiseCall {
  const Window* window;
  WindowPart part;
  const void* input;
  uint8_t input_zero;
  /// Indexed [block][step][channel of the block][tap of the group].
  const void* weights;
  int64_t steps;
  /// Room for one block of the part's padded input, `plane_width` pixels wide.
  void* plane;
  int64_t plane_width;
  /// Where each of a step's taps lies in the plane, in pixels from the window's corner.
  const int32_t* taps;
  const Epilogue* epilogue;
};

struct DepthwiseKernel {
  void (*run)(const DepthwiseCall& call);
  /// Channels that fill a vector register.
  int block;
  /// Taps that one step multiplies.
  int group;
};

inline constexpr int64_t kFlatLanes = 64;

/// The lanes of a vector that come from `offset + lane` in a row of the input.
struct RowPiece {
  int64_t offset;
  uint64_t lanes;
};

struct FlatColumn {
  int64_t first_channel;
  /// Indexed [tap of a line][piece], with the taps padded to whole groups.
  int64_t first_piece;
  int64_t tap_pieces;
};

/// An int8 depthwise layer that takes each row of the output as one array, cut into columns of
/// kFlatLanes bytes wherever its pixels end, so that few channels waste no lanes. The taps of a
/// line are interleaved in groups of four once for each row of the input, and all windows share
/// that.
struct FlatDepthwiseCall {
  const Window* window;
  /// Its channels count through a whole row.
  WindowPart part;
  const void* input;
  uint8_t input_zero;
  /// Indexed [line][group][channel]. Here and in the epilogue, the channels start over after the
  /// last.
  const int32_t* weights;
  int64_t step_weights;
  int64_t groups;
  const FlatColumn* columns;
  const RowPiece* pieces;
  /// Room for one column of the part's interleaved input.
  void* plane;
  const Epilogue* epilogue;
};

struct PoolCall {
  const Window* window;
  WindowPart part;
  const void* input;
  Storage input_storage;
  void* output;
  /// The rest is for averages: `(sum - taps * input_zero) * (scale / count)`, plus `zero_point`.
  Storage output_storage;
  bool count_padding;
  int32_t input_zero;
  float scale;
  int32_t zero_point;
  /// The highest code, less the zero point.
  float high;
};

}  // namespace bitfold
