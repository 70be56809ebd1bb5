// The two ends of an int8 Winograd convolution. Between them, each tap is an ordinary int8 product.
//
// A tile of `side` x `side` outputs reads `side + 2` pixels each way. Their codes are transformed
// in float, and rounded to bytes again with a range for each tap. The sums of the products are
// scaled, transformed back in float, and truncated to the units of a direct convolution's sums, so
// that the layer's own epilogue can finish them.
#pragma once

#include <cstdint>

#include "kernels/epilogue.h"
#include "kernels/window.h"

namespace bitfold {

/// Consecutive tiles, which run through the columns, rows and images of the output.
struct TileRange {
  const Window* window;
  int side;
  int64_t first;
  int64_t count;
};

struct WinogradInputCall {
  TileRange tiles;
  const uint8_t* input;
  /// One pixel of the input's zero point.
  const uint8_t* padding;
  /// A tap's code is `round(value * factor + offset)`.
  const float* factors;
  const float* offsets;
  /// Indexed [tap][tile][channel]. A tile's channels are padded to whole vectors of bytes.
  uint8_t* codes;
  int64_t tap_stride;
  int64_t tile_stride;
};

/// For one panel of the GEMM kernel.
struct WinogradOutputCall {
  TileRange tiles;
  /// Both are indexed [tap][column], with the columns padded to whole vectors.
  const int32_t* sums;
  const float* scales;
  int64_t tile_stride;
  int64_t first_column;
  int64_t columns;
  /// The layer's channels.
  int64_t outputs;
  /// Its bias is added after the transform. Its arrays reach a whole panel past `first_column`.
  const Epilogue* epilogue;
  /// Whether only the largest sum of each 2 x 2 square is finished, as by a MaxPool after the
  /// layer.
  bool pools;
};

struct WinogradKernels {
  void (*transform_input)(const WinogradInputCall& call);
  void (*transform_output)(const WinogradOutputCall& call);
};

}  // namespace bitfold
