// From a factor to the words of a product, and from its sums back.
#pragma once

#include "kernels/winograd_matrices.h"
#include "train/kernels/loops/words.h"
#include "train/kernels/training_kernels.h"

namespace bitfold::BITFOLD_SET {

using Form = Factor::Form;
using winograd::kPoints;

template <Form kForm>
inline constexpr const winograd::Transform& kTransformOf =
    kForm == Form::kInputTiles    ? winograd::kInput
    : kForm == Form::kOutputTiles ? winograd::kOutput
                                  : winograd::kFilter;

/// Where the elements of one row of a factor lie: a square, some of which may be off the image.
struct Square {
  int64_t corner;
  int64_t y_stride, x_stride;
  /// A bit for each line and each column that exists.
  uint32_t lines, columns;
  /// How far it is to the square that is taken next. Its lines are too many and too far apart for
  /// the hardware to foresee.
  int64_t ahead;

  bool has(int y, int x) const { return ((lines >> y) & (columns >> x) & 1) != 0; }
  int64_t at(int y, int x) const { return corner + y * y_stride + x * x_stride; }
};

inline Square square_of(const Factor& factor, int64_t row) {
  if (factor.form == Form::kFilters) {
    return {row * factor.stride,
            winograd::kFilterTaps * factor.tap_stride,
            factor.tap_stride,
            ~0U,
            ~0U,
            kWordValues * factor.stride};
  }
  const auto inside = [](int64_t first, int64_t size) {
    uint32_t bits = 0;
    for (int i = 0; i < kPoints; ++i) bits |= uint32_t{first + i >= 0 && first + i < size} << i;
    return bits;
  };
  int64_t x = 0;
  int64_t y = 0;
  const auto corner_of = [&](int64_t tile) {
    x = tile % factor.tiles_x * winograd::kOutputs + factor.left;
    y = tile / factor.tiles_x % factor.tiles_y * winograd::kOutputs + factor.top;
    const int64_t image = tile / factor.tiles_x / factor.tiles_y;
    return ((image * factor.height + y) * factor.width + x) * factor.stride;
  };
  const int64_t next = corner_of(row + kWordValues);
  const int64_t corner = corner_of(row);
  return {corner,
          factor.width * factor.stride,
          factor.stride,
          inside(y, factor.height),
          inside(x, factor.width),
          next - corner};
}

/// Calls `put(i, row i of the transform times values)`, or the same for its transpose.
template <Form kForm, bool kTransposed, class Put>
BITFOLD_INLINE void transform_line(const F32* values, const Put& put) {
  constexpr int kSide = kTransformOf<kForm>.columns;
  BITFOLD_UNROLL
  for (int i = 0; i < (kTransposed ? kSide : kPoints); ++i) {
    F32 sum{};
    bool first = true;
    BITFOLD_UNROLL
    for (int j = 0; j < (kTransposed ? kPoints : kSide); ++j) {
      const float weight =
          kTransposed ? kTransformOf<kForm>.at[j][i] : kTransformOf<kForm>.at[i][j];
      if (weight == 0) continue;
      sum = first ? weight * values[j] : dot(sum, splat(weight), values[j]);
      first = false;
    }
    put(i, sum);
  }
}

/// Transforms `get(y, x)` along both axes, and calls `put(y, x, value)`.
template <Form kForm, bool kTransposed, class Get, class Put>
BITFOLD_INLINE void transform_square(const Get& get, const Put& put) {
  constexpr int kFrom = kTransposed ? kPoints : kTransformOf<kForm>.columns;
  constexpr int kTo = kTransposed ? kTransformOf<kForm>.columns : kPoints;
  F32 halfway[kTo][kFrom];
  for (int x = 0; x < kFrom; ++x) {
    F32 line[kFrom];
    BITFOLD_UNROLL
    for (int y = 0; y < kFrom; ++y) line[y] = get(y, x);
    transform_line<kForm, kTransposed>(
        line, [&](int y, F32 value) BITFOLD_LAMBDA { halfway[y][x] = value; });
  }
  for (int y = 0; y < kTo; ++y) {
    transform_line<kForm, kTransposed>(halfway[y],
                                       [&](int x, F32 value) BITFOLD_LAMBDA { put(y, x, value); });
  }
}

/// The taps of `lanes` channels, as the vectors that make up one word each.
using Taps = F32[winograd::kTaps][kWordValues];

template <Form kForm>
void spread_as(const float* channels, const Square square, int64_t lanes, Taps& taps, int part) {
  transform_square<kForm, false>(
      [&](int y, int x) BITFOLD_LAMBDA {
        __builtin_prefetch(channels + square.at(y, x) + square.ahead, 0, 2);
        return square.has(y, x) ? load_floats(channels + square.at(y, x), lanes) : F32{};
      },
      [&](int y, int x, F32 value) BITFOLD_LAMBDA { taps[y * kPoints + x][part] = value; });
}

inline void spread(const Factor& factor, const Square& square, int64_t column, Taps& taps,
                   int part) {
  const int64_t lanes = min<int64_t>(factor.columns - column, kLanes);
  if (lanes <= 0 || square.lines == 0) {
    for (auto& tap : taps) tap[part] = F32{};
    return;
  }
  const auto as = factor.form == Form::kInputTiles    ? spread_as<Form::kInputTiles>
                  : factor.form == Form::kOutputTiles ? spread_as<Form::kOutputTiles>
                                                      : spread_as<Form::kFilters>;
  as(factor.data + column, square, lanes, taps, part);
}

BITFOLD_INLINE F32 matrix_entries(const Factor& factor, int64_t row, int64_t column) {
  const int64_t lanes = min<int64_t>(factor.columns - column, kLanes);
  return lanes > 0 ? load_floats(factor.data + row * factor.stride + column, lanes) : F32{};
}

inline void pack_rows(const FactorBlock& given) {
  const FactorBlock block = given;
  const Factor factor = *block.factor;
  Taps taps;
  for (int64_t i = 0; i < block.rows; ++i) {
    const int64_t row = block.first_row + i;
    const Square square = factor.form == Form::kMatrix ? Square{} : square_of(factor, row);
    float* words = block.words + i * block.row_words;
    for (int64_t column = 0; column < factor.columns; column += kWordValues * kLanes) {
      if (factor.form == Form::kMatrix) {
        F32 values[kWordValues];
        BITFOLD_UNROLL
        for (int part = 0; part < kWordValues; ++part) {
          values[part] = matrix_entries(factor, row, column + part * kLanes);
        }
        store(words, words_along(values));
      } else {
        for (int part = 0; part < kWordValues; ++part) {
          spread(factor, square, column + part * kLanes, taps, part);
        }
        for (int tap = 0; tap < winograd::kTaps; ++tap) {
          store(words + tap * block.tap_words, words_along(taps[tap]));
        }
      }
      words += kLanes;
    }
  }
}

inline void pack_panel(const FactorBlock& given) {
  const FactorBlock block = given;
  const Factor factor = *block.factor;
  const int64_t end = min<int64_t>(block.first_column + kPanelWidth, factor.columns);
  Taps taps;
  for (int64_t i = 0; i < block.rows; i += kWordValues) {
    const int64_t row = block.first_row + i;
    Square squares[kWordValues] = {};
    for (int part = 0; factor.form != Form::kMatrix && part < kWordValues; ++part) {
      if (i + part < block.rows) squares[part] = square_of(factor, row + part);
    }
    float* words = block.words + i / kWordValues * kPanelWidth;
    for (int64_t column = block.first_column; column < end; column += kLanes) {
      if (factor.form == Form::kMatrix) {
        F32 values[kWordValues];
        BITFOLD_UNROLL
        for (int part = 0; part < kWordValues; ++part) {
          values[part] = i + part < block.rows ? matrix_entries(factor, row + part, column) : F32{};
        }
        store(words, words_across(values));
      } else {
        for (int part = 0; part < kWordValues; ++part) {
          spread(factor, squares[part], column, taps, part);
        }
        for (int tap = 0; tap < winograd::kTaps; ++tap) {
          store(words + tap * block.tap_words, words_across(taps[tap]));
        }
      }
      words += kLanes;
    }
  }
}

template <Form kForm>
void collect_as(const FactorBlock& given, const float* bias, bool relu) {
  const FactorBlock block = given;
  const Factor factor = *block.factor;
  const int64_t end = min<int64_t>(block.first_column + kPanelWidth, factor.columns);
  const F32 floor = splat(relu ? 0.0F : -__builtin_inff());
  for (int64_t i = 0; i < block.rows; ++i) {
    const int64_t row = block.first_row + i;
    const Square square = kForm == Form::kMatrix
                              ? Square{row * factor.stride, 0, 0, 1, 1, 4 * factor.stride}
                              : square_of(factor, row);
    const float* sums = block.words + i * kPanelWidth;
    for (int64_t column = block.first_column; column < end; column += kLanes, sums += kLanes) {
      const int64_t lanes = min<int64_t>(end - column, kLanes);
      const F32 offset = bias != nullptr ? load_floats(bias + column, lanes) : F32{};
      float* target = const_cast<float*>(factor.data) + column;
      const auto put = [&](int y, int x, F32 sum) BITFOLD_LAMBDA {
        __builtin_prefetch(target + square.at(y, x) + square.ahead, 0, 2);
        if (square.has(y, x))
          store_floats(target + square.at(y, x), max(floor, sum + offset), lanes);
      };
      if constexpr (kForm == Form::kMatrix) {
        put(0, 0, load<F32>(sums));
      } else {
        transform_square<kForm, true>(
            [&](int y, int x)
                BITFOLD_LAMBDA { return load<F32>(sums + (y * kPoints + x) * block.tap_words); },
            put);
      }
    }
  }
}

inline void collect(const FactorBlock& block, const float* bias, bool relu) {
  const Form form = block.factor->form;
  const auto as = form == Form::kMatrix    ? collect_as<Form::kMatrix>
                  : form == Form::kFilters ? collect_as<Form::kFilters>
                                           : collect_as<Form::kOutputTiles>;
  as(block, bias, relu);
}

}  // namespace bitfold::BITFOLD_SET
