#pragma once

#include <type_traits>

#include "kernels/loops/arithmetic.h"
#include "kernels/loops/elementwise.h"
#include "kernels/window.h"

namespace bitfold::BITFOLD_SET {

/// The taps of one window that lie between two limits of an axis.
struct TapRange {
  int64_t first_input;
  int64_t count;
};

BITFOLD_INLINE TapRange taps_between(const WindowAxis& axis, int64_t output, int64_t low,
                                     int64_t high) {
  int64_t first = output * axis.stride - axis.pad_before;
  int64_t count = axis.kernel;
  for (; count > 0 && first < low; --count) first += axis.dilation;
  while (count > 0 && first + (count - 1) * axis.dilation >= high) --count;
  return {first, count};
}

/// The part of one window that lies on the image, as offsets in elements.
struct PoolWindow {
  int64_t y;
  int64_t x;
  int64_t input;
  int64_t output;
  int64_t rows;
  int64_t columns;
  int64_t row_step;
  int64_t column_step;
};

template <class Body>
BITFOLD_INLINE void for_each_window(const PoolCall& call, const Body& body) {
  const Window w = *call.window;
  const WindowPart part = call.part;
  for (int64_t y = part.first_row; y < part.end_row; ++y) {
    const TapRange rows = taps_between(w.y, y, 0, w.y.input);
    for (int64_t x = 0; x < w.x.output; ++x) {
      const TapRange columns = taps_between(w.x, x, 0, w.x.input);
      const int64_t in =
          (part.image * w.y.input + rows.first_input) * w.x.input + columns.first_input;
      const int64_t out = (part.image * w.y.output + y) * w.x.output + x;
      body(PoolWindow{y, x, in * w.channels + part.first_channel,
                      out * w.channels + part.first_channel, rows.count, columns.count,
                      w.y.dilation * w.x.input * w.channels, w.x.dilation * w.channels});
    }
  }
}

template <class Element, class Vector>
void max_pool_of(const PoolCall& call, Vector least) {
  const auto* input = static_cast<const Element*>(call.input);
  auto* output = static_cast<Element*>(call.output);
  const int64_t channels = call.part.end_channel - call.part.first_channel;
  for_each_window(call, [&](const PoolWindow& at) BITFOLD_LAMBDA {
    in_stretches<kVectorBytes / sizeof(Element)>(
        channels, [&](int64_t c, int64_t count) BITFOLD_LAMBDA {
          Vector best = least;
          for (int64_t r = 0, row = at.input + c; r < at.rows; ++r, row += at.row_step) {
            for (int64_t k = 0; k < at.columns; ++k) {
              best = max(load_elements(input + row + k * at.column_step, count), best);
            }
          }
          store_elements(output + at.output + c, best, count);
        });
  });
}

inline void max_pool(const PoolCall& call) {
  if (call.input_storage == Storage::kBytes) {
    max_pool_of<uint8_t>(call, Bytes{});
  } else {
    max_pool_of<float>(call, splat(-__builtin_inff()));
  }
}

/// Sums each row of a window by itself, in integers if it holds bytes, and then the rows.
template <class Element>
BITFOLD_INLINE F32 window_sum(const PoolCall& call, const PoolWindow& at, int64_t channel,
                              int64_t lanes) {
  const auto* input = static_cast<const Element*>(call.input);
  F32 total{};
  for (int64_t r = 0, row = at.input + channel; r < at.rows; ++r, row += at.row_step) {
    std::conditional_t<std::is_same_v<Element, float>, F32, I32> sum{};
    for (int64_t k = 0; k < at.columns; ++k) {
      if constexpr (std::is_same_v<Element, float>) {
        sum += load_floats(input + row + k * at.column_step, lanes);
      } else {
        sum += load_widened(input + row + k * at.column_step, lanes) - call.input_zero;
      }
    }
    total += __builtin_convertvector(sum, F32);
  }
  return total;
}

template <class Element>
void average_pool_of(const PoolCall& call) {
  const Window& w = *call.window;
  const int64_t channels = call.part.end_channel - call.part.first_channel;
  const auto padded_taps = [](const WindowAxis& axis, int64_t output) {
    return taps_between(axis, output, -axis.pad_before, axis.input + axis.pad_after).count;
  };
  for_each_window(call, [&](const PoolWindow& at) BITFOLD_LAMBDA {
    const int64_t taps =
        call.count_padding ? padded_taps(w.y, at.y) * padded_taps(w.x, at.x) : at.rows * at.columns;
    const float factor = call.scale / static_cast<float>(max<int64_t>(taps, 1));
    if (call.output_storage == Storage::kBytes) {
      uint8_t* output = static_cast<uint8_t*>(call.output) + at.output;
      produce_bytes(
          output, channels, call.zero_point, [&](int64_t c, int64_t lanes) BITFOLD_LAMBDA {
            return round_between(window_sum<Element>(call, at, c, lanes) * factor, -255, call.high);
          });
    } else {
      float* output = static_cast<float*>(call.output) + at.output;
      in_stretches<kLanes>(channels, [&](int64_t c, int64_t lanes) BITFOLD_LAMBDA {
        store_floats(output + c, window_sum<Element>(call, at, c, lanes) * factor, lanes);
      });
    }
  });
}

inline void average_pool(const PoolCall& call) {
  if (call.input_storage == Storage::kBytes) {
    average_pool_of<uint8_t>(call);
  } else {
    average_pool_of<float>(call);
  }
}

}  // namespace bitfold::BITFOLD_SET
