#pragma once

#include "kernels/loops/epilogue.h"
#include "kernels/winograd.h"
#include "kernels/winograd_matrices.h"

namespace bitfold::BITFOLD_SET {

// The matrices of winograd_matrices.h. Points come in pairs +-p, whose rows share their even and
// their odd part.

inline constexpr auto kNear = static_cast<float>(winograd::kNearPoint);
inline constexpr auto kFar = static_cast<float>(winograd::kFarPoint);

BITFOLD_INLINE void to_points(const F32 (&d)[4], F32 (&y)[4]) {
  y[0] = d[2] - d[0];
  y[1] = d[2] + d[1];
  y[2] = d[2] - d[1];
  y[3] = d[3] - d[1];
}

BITFOLD_INLINE void to_points(const F32 (&d)[6], F32 (&y)[6]) {
  const auto pair = [&](int first, float point, float other) BITFOLD_LAMBDA {
    const F32 even = fma(d[2], splat(-other * other), d[4]);
    const F32 odd = fma(d[1], splat(-other * other), d[3]);
    y[first] = fma(odd, splat(point), even);
    y[first + 1] = fma(odd, splat(-point), even);
  };
  const F32 middle = splat(-(kNear * kNear + kFar * kFar));
  y[0] = fma(d[2], middle, d[0] + d[4]);
  pair(1, kNear, kFar);
  pair(3, kFar, kNear);
  y[5] = fma(d[3], middle, d[1] + d[5]);
}

BITFOLD_INLINE void from_points(const F32 (&m)[4], F32 (&y)[2]) {
  y[0] = m[0] + (m[1] + m[2]);
  y[1] = m[3] + (m[1] - m[2]);
}

BITFOLD_INLINE void from_points(const F32 (&m)[6], F32 (&y)[4]) {
  const F32 near_even = m[1] + m[2];
  const F32 near_odd = m[1] - m[2];
  const F32 far_even = m[3] + m[4];
  const F32 far_odd = m[3] - m[4];
  y[0] = m[0] + near_even + far_even;
  y[1] = fma(far_odd, splat(kFar), near_odd * kNear);
  y[2] = fma(far_even, splat(kFar * kFar), near_even * (kNear * kNear));
  y[3] = fma(far_odd, splat(kFar * kFar * kFar), fma(near_odd, splat(kNear * kNear * kNear), m[5]));
}

/// Calls `body(index in the range, image, y, x)` with the first output pixel of each tile.
template <int kSide, class Body>
BITFOLD_INLINE void for_each_tile(const TileRange& tiles, const Body& body) {
  const int64_t across = (tiles.window->x.output + kSide - 1) / kSide;
  const int64_t down = (tiles.window->y.output + kSide - 1) / kSide;
  int64_t x = tiles.first % across;
  int64_t y = tiles.first / across % down;
  int64_t image = tiles.first / across / down;
  for (int64_t tile = 0; tile < tiles.count; ++tile) {
    body(tile, image, y * kSide, x * kSide);
    if (++x < across) continue;
    x = 0;
    if (++y < down) continue;
    y = 0;
    ++image;
  }
}

/// Transforms up to a vector of bytes of channels, from `channel` on.
template <int kPoints>
BITFOLD_INLINE void transform_channels(const uint8_t* const (&pixels)[kPoints][kPoints],
                                       int64_t channel, int64_t count,
                                       const WinogradInputCall& call, uint8_t* codes) {
  F32 halfway[kPoints][4][kPoints];
  for (int64_t v = 0; v < 4; ++v) {
    const int64_t lanes = min<int64_t>(count - v * kLanes, kLanes);
    for (int x = 0; x < kPoints; ++x) {
      F32 column[kPoints] = {};
      F32 points[kPoints];
      const auto read = [&](int64_t width) BITFOLD_LAMBDA {
        BITFOLD_UNROLL
        for (int y = 0; y < kPoints; ++y)
          column[y] = to_float(load_widened(pixels[y][x] + channel + v * kLanes, width));
      };
      if (lanes == kLanes) [[likely]] {
        read(kLanes);
      } else if (lanes > 0) {
        read(lanes);
      }
      to_points(column, points);
      BITFOLD_UNROLL
      for (int y = 0; y < kPoints; ++y) halfway[y][v][x] = points[y];
    }
  }
  const int64_t tap_stride = call.tap_stride;
  const float* factors = call.factors;
  const float* offsets = call.offsets;
  for (int y = 0; y < kPoints; ++y, factors += kPoints, offsets += kPoints) {
    I32 rounded[4][kPoints];
    BITFOLD_UNROLL
    for (int v = 0; v < 4; ++v) {
      F32 points[kPoints];
      to_points(halfway[y][v], points);
      BITFOLD_UNROLL
      for (int x = 0; x < kPoints; ++x)
        rounded[v][x] = round_to_int(fma(points[x], splat(factors[x]), splat(offsets[x])));
    }
    BITFOLD_UNROLL
    for (int x = 0; x < kPoints; ++x, codes += tap_stride) {
      store(codes, narrow(rounded[0][x], rounded[1][x], rounded[2][x], rounded[3][x], 0));
    }
  }
}

template <int kSide>
void transform_input_tiles(const WinogradInputCall& call) {
  constexpr int kPoints = kSide + 2;
  const Window window = *call.tiles.window;
  const int64_t below = (kSide + 1) * window.x.input * window.channels;
  for_each_tile<kSide>(call.tiles, [&](int64_t tile, int64_t image, int64_t top,
                                       int64_t left) BITFOLD_LAMBDA {
    const uint8_t* pixels[kPoints][kPoints];
    for (int64_t i = 0, y = top - window.y.pad_before; i < kPoints; ++i, ++y) {
      const int64_t row = (image * window.y.input + y) * window.x.input;
      BITFOLD_UNROLL
      for (int64_t j = 0; j < kPoints; ++j) {
        const int64_t x = left - window.x.pad_before + j;
        const bool inside = y >= 0 && y < window.y.input && x >= 0 && x < window.x.input;
        pixels[i][j] = inside ? call.input + (row + x) * window.channels : call.padding;
      }
    }
    for (int64_t channel = 0; channel < window.channels; channel += kVectorBytes) {
      // The tile below, since no prefetcher of the core follows six rows at once.
      for_tile<kSide, kSide>([&](int64_t i, int64_t j) BITFOLD_LAMBDA {
        __builtin_prefetch(
            bits_as<const void*>(bits_as<uintptr_t>(pixels[i + 1][j + 1]) + below + channel), 0, 2);
      });
      transform_channels(pixels, channel, window.channels - channel, call,
                         call.codes + tile * call.tile_stride + channel);
    }
  });
}

/// One vector of columns of a tile, as the sums of a direct convolution.
template <int kSide, int kPixels>
BITFOLD_INLINE void transform_sums(const int32_t* sums, const float* scales, int64_t width,
                                   I32 bias, int64_t vector,
                                   I32 (&result)[kPixels][kPixels][kTileVectors]) {
  constexpr int kPoints = kSide + 2;
  // Rounding differs between kernel sets on such large values, but truncation does not.
  const F32 highest = opaque(splat(0x1p31F - 128));
  const F32 lowest = opaque(splat(-0x1p31F));
  F32 halfway[kSide][kPoints];
  BITFOLD_UNROLL
  for (int y = 0; y < kPoints; ++y) {
    F32 row[kPoints];
    F32 values[kSide];
    BITFOLD_UNROLL
    for (int x = 0; x < kPoints; ++x, sums += width, scales += width)
      row[x] = to_float(load<I32>(sums)) * load<F32>(scales);
    from_points(row, values);
    BITFOLD_UNROLL
    for (int x = 0; x < kSide; ++x) halfway[x][y] = values[x];
  }
  constexpr int kPool = kSide / kPixels;
  BITFOLD_UNROLL
  for (int x = 0; x < kPixels; ++x) {
    F32 columns[kPool][kSide];
    BITFOLD_UNROLL
    for (int i = 0; i < kPool; ++i) from_points(halfway[x * kPool + i], columns[i]);
    BITFOLD_UNROLL
    for (int y = 0; y < kPixels; ++y) {
      F32 value = lowest;
      for_tile<kPool, kPool>([&](int64_t i, int64_t j)
                                 BITFOLD_LAMBDA { value = max(columns[i][y * kPool + j], value); });
      result[y][x][vector] = wrapping_add(__builtin_convertvector(min(value, highest), I32), bias);
    }
  }
}

/// The largest sum of each kPool x kPool square makes a pixel of the output.
template <int kSide, int kPool>
void transform_output_tiles(const WinogradOutputCall& call) {
  constexpr int kPixels = kSide / kPool;
  const Epilogue& epilogue = *call.epilogue;
  const int64_t height = call.tiles.window->y.output / kPool;
  const int64_t width = call.tiles.window->x.output / kPool;
  const int64_t vectors = (call.columns + kLanes - 1) / kLanes;
  const bool in_registers = fits_registers<I32>(epilogue, kTileVectors, call.columns);
  const auto* bias = static_cast<const int32_t*>(epilogue.bias) + call.first_column;
  I32 result[kPixels][kPixels][kTileVectors] = {};
  for_each_tile<kSide>(call.tiles, [&](int64_t tile, int64_t image, int64_t top,
                                       int64_t left) BITFOLD_LAMBDA {
    const int64_t rows = min<int64_t>(height - top / kPool, kPixels);
    const int64_t last = min<int64_t>(width - left / kPool, kPixels) - 1;
    const int64_t first =
        ((image * height + top / kPool) * width + left / kPool) * call.outputs + call.first_column;
    if (last < 0) return;
    // The last pixel of a row stands in for those past its end.
    int32_t places[kPixels];
    for (int64_t x = 0; x < kPixels; ++x)
      places[x] = static_cast<int32_t>(min(x, last) * call.outputs);
    for (int64_t y = 0; y < rows && epilogue.output_storage == Storage::kBytes; ++y) {
      BITFOLD_UNROLL
      for (const int32_t place : places)
        __builtin_prefetch(static_cast<uint8_t*>(epilogue.output) + first +
                           y * width * call.outputs + place);
    }
    for (int64_t v = 0; v < vectors; ++v) {
      transform_sums<kSide>(call.sums + tile * call.tile_stride + v * kLanes,
                            call.scales + v * kLanes, vectors * kLanes,
                            load<I32>(bias + v * kLanes), v, result);
    }
    for (int64_t y = 0; y < rows; ++y) {
      I32 row[kPixels][kTileVectors];
      for_tile<kPixels, kTileVectors>(
          [&](int64_t x, int64_t v) BITFOLD_LAMBDA { row[x][v] = result[y][min(x, last)][v]; });
      finish(row, epilogue,
             {call.first_column, call.columns, first + y * width * call.outputs, places},
             in_registers);
    }
  });
}

inline constexpr WinogradKernels kWinograd{
    [](const WinogradInputCall& call) {
      call.tiles.side == 4 ? transform_input_tiles<4>(call) : transform_input_tiles<2>(call);
    },
    [](const WinogradOutputCall& call) {
      if (call.pools) {
        call.tiles.side == 4 ? transform_output_tiles<4, 2>(call)
                             : transform_output_tiles<2, 2>(call);
      } else {
        call.tiles.side == 4 ? transform_output_tiles<4, 1>(call)
                             : transform_output_tiles<2, 1>(call);
      }
    }};

}  // namespace bitfold::BITFOLD_SET
