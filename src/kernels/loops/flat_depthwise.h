// The int8 depthwise kernel of kernels/window.h's FlatDepthwiseCall. It needs loads that are
// masked by bytes, so only the sets that have them offer it.
#pragma once

#include "kernels/loops/epilogue.h"
#include "kernels/window.h"

namespace bitfold::BITFOLD_SET {

#if defined(BITFOLD_BYTE_MASKS)

/// Goes down the input of one column, and interleaves kTaps taps of each row.
template <int kTaps, bool kOnePiece>
class RowInterleaver {
 public:
  /// `pieces` has `count` for each tap.
  BITFOLD_INLINE RowInterleaver(const FlatDepthwiseCall& call, const RowPiece* pieces,
                                int64_t count)
      : padding_(call.input_zero + Bytes{}),
        pieces_(pieces),
        count_(count),
        height_(call.window->y.input),
        row_bytes_(call.window->x.input * call.window->channels),
        y_(call.part.first_row * call.window->y.stride - call.window->y.pad_before),
        row_(bits_as<intptr_t>(call.input) + (call.part.image * height_ + y_) * row_bytes_) {
    BITFOLD_UNROLL
    for (int t = 0; t < kTaps; ++t) leading_[t] = pieces[t * count];
  }

  BITFOLD_INLINE void next(I32 (&inputs)[4]) {
    Bytes taps[4] = {padding_, padding_, padding_, padding_};
    if (static_cast<uint64_t>(y_) < static_cast<uint64_t>(height_)) [[likely]] {
      BITFOLD_UNROLL
      for (int t = 0; t < kTaps; ++t)
        taps[t] = merge_bytes(padding_, row_ + leading_[t].offset, leading_[t].lanes);
      for (int64_t i = 1; !kOnePiece && i < count_; ++i) {
        BITFOLD_UNROLL
        for (int t = 0; t < kTaps; ++t) {
          const RowPiece& piece = pieces_[t * count_ + i];
          taps[t] = merge_bytes(taps[t], row_ + piece.offset, piece.lanes);
        }
      }
      BITFOLD_UNROLL
      for (int t = 0; t < kTaps; ++t) taps[t] = before_interleave(taps[t]);
    }
    interleave(taps, inputs);
    ++y_;
    row_ += row_bytes_;
  }

 private:
  Bytes padding_;
  RowPiece leading_[kTaps];
  const RowPiece* pieces_;
  int64_t count_;
  int64_t height_;
  int64_t row_bytes_;
  int64_t y_;
  /// As a number, since a piece may start outside the input.
  intptr_t row_;
};

/// A 3 x 3 window needs no plane: the weights and the sums of three rows all fit in registers.
template <int kStride, bool kOnePiece>
[[gnu::noinline]] void roll_column(const FlatDepthwiseCall& call, const RowPiece* pieces,
                                   int64_t count, Destination to) {
  RowInterleaver<3, kOnePiece> rows(call, pieces, count);
  const Epilogue e = *call.epilogue;
  const bool in_registers = fits_registers<I32>(e, 4, to.columns);
  I32 waiting[kTileRows * 4];
  int64_t waiting_rows = 0;
  const int64_t row_outputs = call.window->x.output * call.window->channels;
  const int32_t* bias = static_cast<const int32_t*>(e.bias) + to.first_column;
  I32 weights[3][4];
  for_tile<3, 4>([&](int64_t line, int64_t v) BITFOLD_LAMBDA {
    weights[line][v] =
        load<I32>(call.weights + line * call.step_weights + to.first_column + v * kLanes);
  });
  // The sums that have had their first line, and their first two.
  I32 once[4];
  I32 twice[4];
  I32 inputs[4];
  const auto each = [](const auto& body) BITFOLD_LAMBDA {
    for_tile<1, 4>([&](int64_t, int64_t v) BITFOLD_LAMBDA { body(v); });
  };
  const auto start = [&](int64_t v) BITFOLD_LAMBDA {
    once[v] = dot(load<I32>(bias + v * kLanes), inputs[v], weights[0][v]);
  };
  const auto advance = [&](int64_t v)
                           BITFOLD_LAMBDA { twice[v] = dot(once[v], inputs[v], weights[1][v]); };
  rows.next(inputs);
  each(start);
  if constexpr (kStride == 1) {
    rows.next(inputs);
    each(advance);
    each(start);
  }
  for (int64_t left = call.part.end_row - call.part.first_row; left > 0;
       --left, to.first_output += row_outputs) {
    if constexpr (kStride == 2) {
      rows.next(inputs);
      each(advance);
    }
    rows.next(inputs);
    I32 sums[1][4];
    each([&](int64_t v) BITFOLD_LAMBDA { sums[0][v] = dot(twice[v], inputs[v], weights[2][v]); });
    if constexpr (kStride == 1) each(advance);
    each(start);
    if (in_registers) {
      finish_in_registers(sums, e, to);
      continue;
    }
    each([&](int64_t v) BITFOLD_LAMBDA { waiting[waiting_rows * 4 + v] = sums[0][v]; });
    if (++waiting_rows < kTileRows && left > 1) continue;
    Destination tile = to;
    tile.first_output -= (waiting_rows - 1) * row_outputs;
    finish_spilled<I32, 4>(waiting, waiting_rows, *call.epilogue, tile);
    waiting_rows = 0;
  }
}

template <int kTaps, bool kOnePiece>
BITFOLD_INLINE void interleave_rows(const FlatDepthwiseCall& call, const RowPiece* pieces,
                                    int64_t count, I32* plane) {
  const WindowAxis& y = call.window->y;
  const int64_t pitch = call.groups * 4;
  RowInterleaver<kTaps, kOnePiece> rows(call, pieces, count);
  for (int64_t left = (call.part.end_row - call.part.first_row - 1) * y.stride +
                      (y.kernel - 1) * y.dilation + 1;
       left > 0; --left, plane += pitch) {
    I32 inputs[4];
    rows.next(inputs);
    BITFOLD_UNROLL
    for (int v = 0; v < 4; ++v) plane[v] = inputs[v];
  }
}

template <bool kOnePiece>
void interleave_column(const FlatDepthwiseCall& call, const RowPiece* pieces, int64_t count) {
  auto* plane = static_cast<I32*>(call.plane);
  for (int64_t left = call.window->x.kernel; left > 0; left -= 4, pieces += 4 * count, plane += 4) {
    if (left == 1) {
      interleave_rows<1, kOnePiece>(call, pieces, count, plane);
    } else if (left <= 3) {
      interleave_rows<3, kOnePiece>(call, pieces, count, plane);
    } else {
      interleave_rows<4, kOnePiece>(call, pieces, count, plane);
    }
  }
}

/// Computes `count` rows of a column, kRows at a time and then fewer.
template <int kRows>
BITFOLD_INLINE void multiply_column(const FlatDepthwiseCall& call, const I32* plane, int64_t count,
                                    Destination to) {
  const WindowAxis& y = call.window->y;
  const int64_t groups = call.groups;
  const int64_t step_weights = call.step_weights;
  const int64_t stride = y.stride * groups * 4;
  const int64_t skip = (y.dilation - 1) * groups * 4;
  const int64_t row_outputs = call.window->x.output * call.window->channels;
  const bool in_registers = fits_registers<I32>(*call.epilogue, 4, to.columns);
  for (; count >= kRows;
       count -= kRows, plane += kRows * stride, to.first_output += kRows * row_outputs) {
    I32 sums[kRows][4];
    start_sums(sums, *call.epilogue, to.first_column);
    const int32_t* weights = call.weights + to.first_column;
    const I32* inputs = plane;
    for (int64_t steps = y.kernel * groups, group = groups; steps > 0;
         --steps, inputs += 4, weights += step_weights) {
      BITFOLD_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const I32* row = inputs + r * stride;
        asm("" : "+r"(row));  // Or GCC keeps an offset for each of the vectors, and spills them.
        BITFOLD_UNROLL
        for (int64_t v = 0; v < 4; ++v)
          sums[r][v] = dot(sums[r][v], row[v], load<I32>(weights + v * kLanes));
      }
      if (--group > 0) continue;
      group = groups;
      inputs += skip;
    }
    finish(sums, *call.epilogue, to, in_registers);
  }
  if constexpr (kRows > 1) {
    if (count > 0) multiply_column<kRows / 2>(call, plane, count, to);
  }
}

inline void flat_depthwise(const FlatDepthwiseCall& call) {
  constexpr int kRows = 4;
  const Window& window = *call.window;
  const WindowPart& part = call.part;
  const int64_t row_outputs = window.x.output * window.channels;
  const bool rolls = window.x.kernel == 3 && window.y.kernel == 3 && window.y.dilation == 1 &&
                     window.y.stride <= 2;
  int32_t rows[kTileRows];
  for (int r = 0; r < kTileRows; ++r) rows[r] = static_cast<int32_t>(r * row_outputs);
  const int64_t start = (part.image * window.y.output + part.first_row) * row_outputs;
  for (int64_t first = part.first_channel; first < part.end_channel; first += kVectorBytes) {
    const FlatColumn& column = call.columns[first / kVectorBytes];
    const RowPiece* pieces = call.pieces + column.first_piece;
    const int64_t count = column.tap_pieces;
    const Destination to{column.first_channel, min<int64_t>(part.end_channel - first, kVectorBytes),
                         start + first, rows};
    if (rolls && window.y.stride == 2) {
      roll_column<2, false>(call, pieces, count, to);
    } else if (rolls && count == 1) {
      roll_column<1, true>(call, pieces, count, to);
    } else {
      count == 1 ? interleave_column<true>(call, pieces, count)
                 : interleave_column<false>(call, pieces, count);
      multiply_column<kRows>(call, static_cast<const I32*>(call.plane),
                             part.end_row - part.first_row, to);
    }
  }
}

inline constexpr auto* kFlatDepthwise = flat_depthwise;

#else

inline constexpr void (*kFlatDepthwise)(const FlatDepthwiseCall&) = nullptr;

#endif

}  // namespace bitfold::BITFOLD_SET
