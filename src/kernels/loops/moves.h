#pragma once

#include "kernels/loops/elementwise.h"
#include "kernels/moves.h"

namespace bitfold::BITFOLD_SET {

inline void pick_bytes(const BytePick& pick, const uint8_t* x, int64_t x_stride, uint8_t* y,
                       int64_t y_stride, int64_t rows) {
  x += pick.input;
  y += pick.output;
  in_stretches<kVectorBytes>(pick.count, [&](int64_t i, int64_t bytes) BITFOLD_LAMBDA {
    const auto indices = load<Bytes>(pick.indices + i);
    for (int64_t row = 0; row < rows; ++row) {
      store_bytes(y + row * y_stride + i, look_up(x + row * x_stride, indices), bytes);
    }
  });
}

inline void widen_halves(const uint16_t* x, float* y, int64_t count) {
  using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
  in_stretches<kLanes>(count, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
    const U32 half = __builtin_convertvector(load_part<Halves>(x + i, 2 * lanes), U32);
    const U32 size = half & 0x7FFFU;
    const U32 normal =
        (size << 13) + (size >= 0x7C00U ? U32{} + (224U << 23) : U32{} + (112U << 23));
    const U32 small = bits_as<U32>(to_float(bits_as<I32>(size)) * 0x1p-24F);
    store_floats(y + i, bits_as<F32>((size < 0x400U ? small : normal) | (half & 0x8000U) << 16),
                 lanes);
  });
}

inline void copy_rows(const uint8_t* x, int64_t x_stride, uint8_t* y, int64_t y_stride,
                      int64_t rows, int64_t count) {
  for (int64_t row = 0; row < rows; ++row, x += x_stride, y += y_stride) {
    in_stretches<kVectorBytes>(count, [&](int64_t i, int64_t bytes) BITFOLD_LAMBDA {
      store_bytes(y + i, load_bytes(x + i, bytes), bytes);
    });
  }
}

}  // namespace bitfold::BITFOLD_SET
