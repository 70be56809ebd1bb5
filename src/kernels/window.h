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
