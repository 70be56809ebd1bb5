#pragma once

#include <utility>

#include BITFOLD_ISA_HEADER

namespace bitfold::BITFOLD_SET {

using Line = uint8_t __attribute__((vector_size(16)));

/// Byte `i` of the result is byte `Order::source(i)` of `a` followed by `b`.
template <class Order, int... kByte>
BITFOLD_INLINE Line shuffle(Line a, Line b, std::integer_sequence<int, kByte...> /*bytes*/) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Order::source(kByte)...);
#else
  return __builtin_shuffle(a, b, Line{std::integral_constant<int, Order::source(kByte)>::value...});
#endif
}

template <class Order>
BITFOLD_INLINE Line shuffle(Line a, Line b) {
  return shuffle<Order>(a, b, std::make_integer_sequence<int, 16>{});
}

/// Alternates the elements of one half of two lines.
template <int kSize, int kHalf>
struct Zip {
  static constexpr int source(int byte) {
    return byte / kSize % 2 * 16 + kHalf * 8 + byte / (2 * kSize) * kSize + byte % kSize;
  }
};

/// One of the three lines that three rows make: first from two rows, then with the third.
template <int kSize, int kLine, bool kThird>
struct Braid {
  static constexpr int source(int byte) {
    const int element = (kLine * 16 + byte) / kSize;
    const int offset = element / 3 * kSize + byte % kSize;
    if (kThird) return element % 3 == 2 ? 16 + offset : byte;
    return element % 3 == 1 ? 16 + offset : offset;
  }
};

/// Transposes a line's worth of rows and columns, and stores the first `columns` results.
template <class T>
BITFOLD_INLINE void transpose_square(const T* x, int64_t x_stride, T* y, int64_t y_stride,
                                     int64_t columns) {
  constexpr int kSide = sizeof(Line) / sizeof(T);
  Line lines[kSide];
  BITFOLD_UNROLL
  for (int i = 0; i < kSide; ++i) lines[i] = load<Line>(x + i * x_stride);
  BITFOLD_UNROLL
  for (int round = 0; round < __builtin_ctz(kSide); ++round) {
    Line zipped[kSide];
    BITFOLD_UNROLL
    for (int64_t i = 0; i < kSide / 2; ++i) {
      zipped[2 * i] = shuffle<Zip<sizeof(T), 0>>(lines[i], lines[i + kSide / 2]);
      zipped[2 * i + 1] = shuffle<Zip<sizeof(T), 1>>(lines[i], lines[i + kSide / 2]);
    }
    BITFOLD_UNROLL
    for (int i = 0; i < kSide; ++i) lines[i] = zipped[i];
  }
  BITFOLD_UNROLL
  for (int i = 0; i < kSide; ++i) {
    if (i < columns) store(y + i * y_stride, lines[i]);
  }
}

/// Three planes to interleaved pixels, as for an RGB input. Returns how many columns it did.
template <class T>
int64_t braid_three_rows(const T* x, int64_t x_stride, T* y, int64_t columns) {
  constexpr int64_t kSide = sizeof(Line) / sizeof(T);
  constexpr int kSize = sizeof(T);
  int64_t c = 0;
  for (; c + kSide <= columns; c += kSide, y += 3 * kSide) {
    const Line a = load<Line>(x + c);
    const Line b = load<Line>(x + x_stride + c);
    const Line third = load<Line>(x + 2 * x_stride + c);
    store(y, shuffle<Braid<kSize, 0, true>>(shuffle<Braid<kSize, 0, false>>(a, b), third));
    store(y + kSide, shuffle<Braid<kSize, 1, true>>(shuffle<Braid<kSize, 1, false>>(a, b), third));
    store(y + 2 * kSide,
          shuffle<Braid<kSize, 2, true>>(shuffle<Braid<kSize, 2, false>>(a, b), third));
  }
  return c;
}

template <class T>
void transpose_of(const T* x, int64_t x_stride, T* y, int64_t y_stride, int64_t rows,
                  int64_t columns) {
  constexpr int64_t kSide = sizeof(Line) / sizeof(T);
  constexpr int64_t kStrip = 64 / sizeof(T);  // Rows that fill whole cache lines of the result.
  const auto by_elements = [&](int64_t first_row, int64_t end_row, int64_t c, int64_t end_column) {
    for (; c < end_column; ++c) {
      for (int64_t r = first_row; r < end_row; ++r)
        store(y + c * y_stride + r, load<T>(x + r * x_stride + c));
    }
  };
  if (rows == 3 && y_stride == 3) {
    by_elements(0, 3, braid_three_rows(x, x_stride, y, columns), columns);
    return;
  }
  // A square may read past its last column if that is only more of the same dense matrix.
  const int64_t readable = x_stride == columns ? rows * columns : 0;
  for (int64_t strip = 0; strip < rows; strip += kStrip) {
    const int64_t end = min(strip + kStrip, rows);
    for (int64_t c = 0; c < columns; c += kSide) {
      const int64_t width = min(kSide, columns - c);
      int64_t r = strip;
      for (; r + kSide <= end; r += kSide) {
        if (width < kSide && (r + kSide - 1) * x_stride + c + kSide > readable) break;
        transpose_square(x + r * x_stride + c, x_stride, y + c * y_stride + r, y_stride, width);
      }
      by_elements(r, end, c, c + width);
    }
  }
}

inline void transpose(int element_bytes, const void* x, int64_t x_stride, void* y, int64_t y_stride,
                      int64_t rows, int64_t columns) {
  const auto as = [&]<class T>(T /*element*/) {
    transpose_of(static_cast<const T*>(x), x_stride, static_cast<T*>(y), y_stride, rows, columns);
  };
  switch (element_bytes) {
    case 1:
      return as(uint8_t{});
    case 2:
      return as(uint16_t{});
    case 4:
      return as(uint32_t{});
    default:
      return as(uint64_t{});
  }
}

}  // namespace bitfold::BITFOLD_SET
