#pragma once

#include "kernels/loops/elementwise.h"
#include "kernels/planes.h"

namespace bitfold::BITFOLD_SET {

BITFOLD_INLINE F32 load_stream(Stream<float> x, int64_t first, int64_t lanes) {
  return x.repeated ? splat(*x.data) : load_floats(x.data + first, lanes);
}

inline void combine_planes(BinaryOp op, const Plane& a, const Plane& b, float* y, int64_t rows,
                           int64_t count) {
  with_operation(op, [=](auto function) {
    for (int64_t row = 0; row < rows; ++row) {
      const Stream<float> left{a.data + row * a.stride, a.repeated};
      const Stream<float> right{b.data + row * b.stride, b.repeated};
      float* results = y + row * count;
      in_stretches<kLanes>(count, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
        store_floats(results + i,
                     function(load_stream(left, i, lanes), load_stream(right, i, lanes)), lanes);
      });
    }
  });
}

inline void compare_floats(Relation relation, Stream<float> a, Stream<float> b, uint8_t* y,
                           int64_t count) {
  const int32_t if_equal = relation == Relation::kLess ? 0 : 1;
  const int32_t if_less = relation == Relation::kEqual ? 0 : 1;
  produce_bytes(y, count, 0, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
    const F32 left = load_stream(a, i, lanes);
    const F32 right = load_stream(b, i, lanes);
    return ((left == right) & if_equal) | ((left < right) & if_less);
  });
}

inline void select_words(const uint8_t* condition, Stream<float> a, Stream<float> b, float* y,
                         int64_t count) {
  // As integers, since arithmetic would quieten those that look like a signalling NaN.
  const auto words = [](Stream<float> x, int64_t i, int64_t lanes) BITFOLD_LAMBDA {
    return x.repeated ? splat(load<int32_t>(x.data)) : bits_as<I32>(load_floats(x.data + i, lanes));
  };
  in_stretches<kLanes>(count, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
    const I32 chosen =
        load_widened(condition + i, lanes) != 0 ? words(a, i, lanes) : words(b, i, lanes);
    store_floats(y + i, bits_as<F32>(chosen), lanes);
  });
}

/// Exchanges the lanes that are `kDistance` apart.
template <int kDistance>
BITFOLD_INLINE F32 exchanged(F32 x) {
  F32 moved;
  BITFOLD_UNROLL
  for (int i = 0; i < kLanes; ++i) moved[i] = x[i ^ (kDistance % kLanes)];
  return moved;
}

inline void reduce_rows(BinaryOp op, const float* x, int64_t stride, int64_t rows, int64_t columns,
                        float neutral, float* y) {
  // Every kernel set keeps this many partial results, and joins them by halves.
  constexpr int kPartials = 16;
  constexpr int kVectors = kPartials / kLanes;
  I32 lane_numbers;
  for (int i = 0; i < kLanes; ++i) lane_numbers[i] = i;
  with_operation(op, [=](auto function) {
    for (int64_t row = 0; row < rows; ++row) {
      F32 partial[kVectors];
      for (F32& vector : partial) vector = splat(neutral);
      in_stretches<kPartials>(columns, [&](int64_t first, int64_t count) BITFOLD_LAMBDA {
        BITFOLD_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const auto lanes = static_cast<int32_t>(min<int64_t>(count - v * kLanes, kLanes));
          if (lanes <= 0) continue;
          const F32 next =
              function(partial[v], load_floats(x + row * stride + first + v * kLanes, lanes));
          partial[v] = lane_numbers < lanes ? next : partial[v];
        }
      });
      for (int half = kVectors / 2; half > 0; half /= 2) {
        for (int v = 0; v < half; ++v) partial[v] = function(partial[v], partial[v + half]);
      }
      F32 total = partial[0];
      if (kLanes > 8) total = function(total, exchanged<8>(total));
      if (kLanes > 4) total = function(total, exchanged<4>(total));
      total = function(total, exchanged<2>(total));
      total = function(total, exchanged<1>(total));
      y[row] = function(splat(y[row]), total)[0];
    }
  });
}

inline void reduce_columns(BinaryOp op, const float* x, int64_t stride, int64_t rows,
                           int64_t columns, float* y) {
  // A few rows at a time, so that memory is read nearly in order.
  constexpr int64_t kBand = 8;
  with_operation(op, [=](auto function) {
    for (int64_t first = 0; first < rows; first += kBand) {
      const int64_t end = min(first + kBand, rows);
      in_stretches<kLanes>(columns, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
        F32 total = load_floats(y + i, lanes);
        for (int64_t row = first; row < end; ++row) {
          total = function(total, load_floats(x + row * stride + i, lanes));
        }
        store_floats(y + i, total, lanes);
      });
    }
  });
}

}  // namespace bitfold::BITFOLD_SET
