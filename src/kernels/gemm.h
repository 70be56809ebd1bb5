// The inner loop of every convolution and matrix product: a few rows of the input times one panel
// of packed weights.
//
// A row of the product need not be one stretch of memory. A tile gives where each of its rows
// starts, and the runs, relative to that start, that make up a row. For a convolution a run is a
// line of the window, so no im2col buffer is needed, and taps on padding are just left out.
#pragma once

#include <cstdint>

#include "kernels/epilogue.h"
#include "kernels/expand.h"

namespace bitfold {

inline constexpr int kTileRows = 6;

/// `steps` groups of consecutive input elements, which meet the panel's steps from `first_step` on.
struct Run {
  int32_t input;
  int32_t first_step;
  int32_t steps;
};

/// Offsets are in elements.
struct Tile {
  int32_t rows;
  int32_t first_run;
  int32_t runs;
  int32_t input[kTileRows];
  int32_t output[kTileRows];
};

struct GemmCall {
  const void* input;
  /// Indexed [step][column][element of the group], with the columns padded to whole vectors.
  const void* panel;
  /// If not null, the panel is yet to be filled by this. It is quickest if the first tile has all
  /// steps. After a call with just one tile, the panel may still be unfilled.
  const ExpandCall* expansion;
  int64_t columns;
  const Tile* tiles;
  int64_t tile_count;
  const Run* runs;
  const Epilogue* epilogue;
  /// Where the panel starts in the epilogue's bias and scale, and in its output and residual.
  int64_t first_column;
  int64_t first_output;
  /// The weights that come next. Each step asks the cache for `prefetch_step` more bytes of them.
  const void* prefetch;
  int64_t prefetch_step;
};

/// A kernel, with the shapes that it wants its operands in.
struct GemmKernel {
  void (*run)(const GemmCall& call);

  /// Columns in a vector, and vectors in the widest panel.
  int lanes;
  int vectors;
  /// Elements of a row that one step multiplies.
  int group;
  /// Integer inputs are uint8, or where this is 2, the same values as int16.
  int input_bytes;
  int weight_bytes;
};

inline constexpr int kPairedRows = 5;

/// What a paired product has to take off its sums.
struct PairedTerms {
  /// kPairedRows for each tile, from sum_rows().
  const int32_t* rows;
  /// For each column, the sum of `w0 w1`.
  const int32_t* columns;
};

/// Winograd's inner product of 1968 does two steps with one dot product and two additions of bytes:
///
///     x0 w0 + x1 w1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1
///
/// It is exact if both sums fit a byte. So inputs and weights have 7 bits, and the panel holds
/// `w0 - 64` and `w1 + 64`, which makes one sum signed and the other unsigned. Each tile has
/// kPairedRows rows and all runs, and each run an even number of steps.
struct PairedKernel {
  void (*sum_rows)(const GemmCall& call, int32_t* terms);
  void (*run)(const GemmCall& call, const PairedTerms& terms);
};

}  // namespace bitfold
