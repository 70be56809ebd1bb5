#pragma once

#include <type_traits>

#include "kernels/epilogue.h"
#include "kernels/gemm.h"
#include "kernels/loops/curves.h"
#include "kernels/loops/elementwise.h"

namespace bitfold::BITFOLD_SET {

/// Calls `body(row, vector)` for each register of a tile, unrolled.
template <int kRows, int kVectors, class Body>
BITFOLD_INLINE void for_tile(const Body& body) {
  BITFOLD_UNROLL
  for (int64_t r = 0; r < kRows; ++r) {
    BITFOLD_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) body(r, v);
  }
}

/// Where a tile's results go.
struct Destination {
  int64_t first_column;
  /// How many of the tile's columns exist.
  int64_t columns;
  /// Row `r` starts at `first_output + rows[r]`.
  int64_t first_output;
  const int32_t* rows;
};

template <class Sum, int kRows, int kVectors>
BITFOLD_INLINE void start_sums(Sum (&sums)[kRows][kVectors], const Epilogue& e, int64_t column) {
  const auto* bias = static_cast<const int32_t*>(e.bias) + column;
  for_tile<kRows, kVectors>([&](int64_t r, int64_t v)
                                BITFOLD_LAMBDA { sums[r][v] = load<Sum>(bias + v * kLanes); });
}

/// The steps from a row's sums to floats. `output` is where the row goes.
BITFOLD_INLINE void scale_row(const I32* sums, int64_t vectors, const Epilogue& e, int64_t column,
                              int64_t output, F32* y) {
  const bool dynamic = e.weight_sums != nullptr;
  const DynamicRange range = dynamic ? e.ranges[output / e.range_outputs] : DynamicRange{};
  const auto window_sum = e.weight_zeros != nullptr
                              ? static_cast<uint32_t>(e.window_sums[output / e.pixel_outputs])
                              : 0;
  _Pragma("GCC unroll 4") for (int64_t v = 0; v < vectors; ++v, column += kLanes) {
    U32 sum = bits_as<U32>(sums[v]);
    if (e.weight_zeros != nullptr) sum -= load<U32>(e.weight_zeros + column) * window_sum;
    if (dynamic) sum -= load<U32>(e.weight_sums + column) * static_cast<uint32_t>(range.zero_point);
    y[v] = to_float(bits_as<I32>(sum)) * load<F32>(e.scale + column);
    if (dynamic) y[v] = fma(y[v], splat(range.scale), load<F32>(e.offset + column));
  }
}

BITFOLD_INLINE void scale_row(const F32* sums, int64_t vectors, const Epilogue& /*e*/,
                              int64_t /*column*/, int64_t /*output*/, F32* y) {
  for (int64_t v = 0; v < vectors; ++v) y[v] = sums[v];
}

/// The epilogue in full, for a tile in memory. `stride` is the number of vectors in a row.
template <class Sum>
[[gnu::noinline]] void finish_from_memory(const Sum* sums, int64_t rows, int64_t stride,
                                          const Epilogue& epilogue, const Destination& to) {
  const Epilogue e = epilogue;
  F32 y[kTileRows * 4];
  if (rows < 1 || stride < 1) __builtin_unreachable();
  const auto for_each = [&](const auto& body) BITFOLD_LAMBDA {
    for (int64_t r = 0; r < rows; ++r) {
      const int64_t row = to.first_output + to.rows[r];
      for (int64_t v = 0; v * kLanes < to.columns; ++v) {
        body(y[r * stride + v], row + v * kLanes, min<int64_t>(to.columns - v * kLanes, kLanes));
      }
    }
  };
  for (int64_t r = 0; r < rows; ++r) {
    scale_row(sums + r * stride, stride, e, to.first_column, to.first_output + to.rows[r],
              y + r * stride);
  }
  if (e.residual_storage != Storage::kNone) {
    for_each([&](F32& value, int64_t at, int64_t lanes) BITFOLD_LAMBDA {
      const F32 residual =
          e.residual_storage == Storage::kFloats
              ? load_floats(static_cast<const float*>(e.residual) + at, lanes)
              : to_float(load_widened(static_cast<const uint8_t*>(e.residual) + at, lanes) -
                         e.residual_zero);
      value = fma(residual, splat(e.residual_scale), value);
    });
  }
  auto* floats = reinterpret_cast<float*>(y);
  if (e.slopes != nullptr) {
    for (int64_t r = 0; r < rows; ++r) {
      float* row = floats + r * stride * kLanes;
      binary(BinaryOp::kPRelu, {row}, {e.slopes + to.first_column}, row, stride * kLanes);
    }
  } else if (e.activate) {
    unary(e.activation, floats, floats, rows * stride * kLanes);
  }
  for (int64_t r = 0; r < rows && e.activation_scale != nullptr; ++r) {
    for (int64_t v = 0; v < stride; ++v)
      y[r * stride + v] *= load<F32>(e.activation_scale + to.first_column + v * kLanes);
  }
  if (e.output_storage == Storage::kFloats) {
    for_each([&](F32& value, int64_t at, int64_t lanes) BITFOLD_LAMBDA {
      const F32 result = e.clip ? clip(value, e.low, e.high) : value;
      store_floats(static_cast<float*>(e.output) + at, result, lanes);
    });
    return;
  }
  for (int64_t r = 0; r < rows; ++r) {
    auto* row = static_cast<uint8_t*>(e.output) + to.first_output + to.rows[r];
    produce_bytes(row, to.columns, e.zero_point, [&](int64_t i, int64_t) BITFOLD_LAMBDA {
      return round_between(y[r * stride + i / kLanes], e.low, e.high);
    });
  }
}

/// The epilogue for which has_quick_curve() holds, for a tile in memory.
template <class Sum, int kVectors>
[[gnu::noinline]] void finish_by_rows(const Sum* sums, int64_t rows, const Epilogue& e,
                                      const Destination& to) {
  constexpr int kTogether = kVectors > 2 ? 2 : kTileRows / kVectors;
  const int64_t columns = to.columns;
  const float low = e.low;
  const float high = e.high;
  const int32_t zero_point = e.zero_point;
  void* const output = e.output;
  for (int64_t first = 0; first < rows; first += kTogether) {
    F32 y[kTogether * kVectors];
    int64_t at[kTogether];
    if (e.weight_zeros != nullptr) __builtin_unreachable();
    BITFOLD_UNROLL
    for (int64_t r = 0; r < kTogether; ++r) {
      const int64_t row = min(first + r, rows - 1);  // The last row stands in for missing ones.
      at[r] = to.first_output + to.rows[row];
      scale_row(sums + row * kVectors, kVectors, e, to.first_column, at[r], y + r * kVectors);
    }
    if (e.activate) bend_rows<kVectors>(y, e, to.first_column);
    if (std::is_same_v<Sum, I32> && e.output_storage == Storage::kBytes) {
      BITFOLD_UNROLL
      for (int64_t r = 0; r < kTogether; ++r) {
        const auto q = [&](int v) BITFOLD_LAMBDA {
          return round_between(y[r * kVectors + v % kVectors], low, high);
        };
        store_bytes(static_cast<uint8_t*>(output) + at[r],
                    narrow(q(0), q(1), q(2), q(3), zero_point), columns);
      }
      continue;
    }
    if (e.clip) in_lockstep(y, [&](int64_t i) BITFOLD_LAMBDA { return clip(y[i], low, high); });
    for_tile<kTogether, kVectors>([&](int64_t r, int64_t v) BITFOLD_LAMBDA {
      float* floats = static_cast<float*>(output) + at[r] + v * kLanes;
      const int64_t left = columns - v * kLanes;
      if (left >= kLanes) {
        store(floats, y[r * kVectors + v]);
      } else if (left > 0) {
        store_floats(floats, y[r * kVectors + v], left);
      }
    });
  }
}

/// Whether finish_to_floats() covers this epilogue.
BITFOLD_INLINE bool goes_straight_to_floats(const Epilogue& e, int64_t columns) {
  return e.output_storage == Storage::kFloats && columns == int64_t{kTileVectors} * kLanes &&
         e.weight_zeros == nullptr && e.activation_scale == nullptr &&
         e.residual_storage != Storage::kBytes;
}

/// Floats seldom fit the L2 cache, so a tile asks for their lines before it starts on its sums.
[[gnu::noinline]] inline void prefetch_floats(const Epilogue& e, int64_t first_output,
                                              const int32_t* rows, int64_t count) {
  if (e.output_storage != Storage::kFloats) return;
  const bool has_residual = e.residual_storage == Storage::kFloats;
  for (int64_t r = 0; r < count; ++r) {
    BITFOLD_UNROLL
    for (int64_t byte = 0; byte < int64_t{kTileVectors} * kVectorBytes; byte += 64) {
      const int64_t at = 4 * (first_output + rows[r]) + byte;
      __builtin_prefetch(bits_as<const void*>(bits_as<uintptr_t>(e.output) + at), 0, 2);
      if (has_residual)
        __builtin_prefetch(bits_as<const void*>(bits_as<uintptr_t>(e.residual) + at), 0, 2);
    }
  }
  // Without a side effect that it knows of, GCC drops the call.
  asm volatile("");
}

/// The epilogue from int32 to floats for a tile of full width, which is that of a transformer.
[[gnu::noinline]] inline void finish_to_floats(const I32* sums, int64_t rows, const Epilogue& e,
                                               const Destination& to) {
  constexpr int64_t kWidth = int64_t{kTileVectors} * kLanes;
  const bool dynamic = e.weight_sums != nullptr;
  F32 scales[kTileVectors];
  F32 offsets[kTileVectors];
  U32 weight_sums[kTileVectors];
  BITFOLD_UNROLL
  for (int64_t v = 0; v < kTileVectors; ++v) {
    const int64_t column = to.first_column + v * kLanes;
    scales[v] = load<F32>(e.scale + column);
    offsets[v] = dynamic ? load<F32>(e.offset + column) : -F32{};
    weight_sums[v] = dynamic ? load<U32>(e.weight_sums + column) : U32{};
  }
  const auto* residual = static_cast<const float*>(e.residual);
  // A division for each row would take as long as all else here.
  const double ranges_per_output = dynamic ? 1 / static_cast<double>(e.range_outputs) : 0;
  const bool waits = e.activate || e.clip;
  F32 y[kTileRows * kTileVectors];
  for (int64_t r = 0; r < rows; ++r) {
    const int64_t at = to.first_output + to.rows[r];
    const auto slice = static_cast<int64_t>((static_cast<double>(at) + 0.5) * ranges_per_output);
    const DynamicRange range = dynamic ? e.ranges[slice] : DynamicRange{1, 0};
    float* row =
        waits ? reinterpret_cast<float*>(y) + r * kWidth : static_cast<float*>(e.output) + at;
    BITFOLD_UNROLL
    for (int64_t v = 0; v < kTileVectors; ++v) {
      const U32 sum = bits_as<U32>(sums[r * kTileVectors + v]) -
                      weight_sums[v] * static_cast<uint32_t>(range.zero_point);
      F32 value = fma(to_float(bits_as<I32>(sum)) * scales[v], splat(range.scale), offsets[v]);
      if (residual != nullptr) value += load<F32>(residual + at + v * kLanes);
      store(row + v * kLanes, value);
    }
  }
  if (!waits) return;
  auto* floats = reinterpret_cast<float*>(y);
  unary(e.activate ? e.activation : Unary{UnaryOp::kClip, e.low, e.high}, floats, floats,
        rows * kWidth);
  for (int64_t r = 0; r < rows; ++r) {
    float* row = static_cast<float*>(e.output) + to.first_output + to.rows[r];
    BITFOLD_UNROLL
    for (int64_t v = 0; v < kTileVectors; ++v) store(row + v * kLanes, y[r * kTileVectors + v]);
  }
}

template <int kRows, int kVectors>
BITFOLD_INLINE void clip_tile(F32 (&y)[kRows][kVectors], float low, float high) {
  for_tile<kRows, kVectors>([&](int64_t r, int64_t v)
                                BITFOLD_LAMBDA { y[r][v] = clip(y[r][v], low, high); });
}

/// The epilogue from int32 to bytes, without an activation.
template <int kRows, int kVectors>
BITFOLD_INLINE void finish_in_registers(I32 (&sums)[kRows][kVectors], const Epilogue& e,
                                        const Destination& to) {
  F32 y[kRows][kVectors];
  const float* scale = e.scale + to.first_column;
  for_tile<kRows, kVectors>([&](int64_t r, int64_t v) BITFOLD_LAMBDA {
    y[r][v] = to_float(sums[r][v]) * load<F32>(scale + v * kLanes);
  });
  if (e.residual_storage != Storage::kNone) {
    const auto* residual = static_cast<const uint8_t*>(e.residual) + to.first_output;
    const int64_t last = to.columns - int64_t{kVectors - 1} * kLanes;
    const I32 zero = splat(e.residual_zero);
    const F32 factor = splat(e.residual_scale);
    for_tile<kRows, kVectors>([&](int64_t r, int64_t v) BITFOLD_LAMBDA {
      const uint8_t* at = residual + to.rows[r] + v * kLanes;
      const I32 codes = v + 1 < kVectors ? load_widened(at, kLanes) : load_widened(at, last);
      y[r][v] = fma(to_float(codes - zero), factor, y[r][v]);
    });
  }
  if (e.clip) clip_tile(y, e.low, e.high);
  auto* output = static_cast<uint8_t*>(e.output) + to.first_output;
  const int32_t zero_point = e.zero_point;
  BITFOLD_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const auto q = [&](int v) BITFOLD_LAMBDA { return round_to_int(y[r][v % kVectors]); };
    store_bytes(output + to.rows[r], narrow(q(0), q(1), q(2), q(3), zero_point), to.columns);
  }
}

/// The epilogue from floats to floats, without an activation.
template <int kRows, int kVectors>
BITFOLD_INLINE void finish_in_registers(F32 (&y)[kRows][kVectors], const Epilogue& e,
                                        const Destination& to) {
  const int64_t last = to.columns - int64_t{kVectors - 1} * kLanes;
  if (e.residual_storage != Storage::kNone) {
    const auto* residual = static_cast<const float*>(e.residual) + to.first_output;
    for_tile<kRows, kVectors>([&](int64_t r, int64_t v) BITFOLD_LAMBDA {
      const float* at = residual + to.rows[r] + v * kLanes;
      y[r][v] += v + 1 < kVectors ? load<F32>(at) : load_floats(at, last);
    });
  }
  if (e.clip) clip_tile(y, e.low, e.high);
  auto* output = static_cast<float*>(e.output) + to.first_output;
  for_tile<kRows, kVectors>([&](int64_t r, int64_t v) BITFOLD_LAMBDA {
    float* at = output + to.rows[r] + v * kLanes;
    v + 1 < kVectors ? store(at, y[r][v]) : store_floats(at, y[r][v], last);
  });
}

/// Whether finish_in_registers() covers this epilogue, for tiles that are `vectors` wide.
template <class Sum>
BITFOLD_INLINE bool fits_registers(const Epilogue& e, int64_t vectors, int64_t columns) {
  constexpr Storage kOwn = std::is_same_v<Sum, I32> ? Storage::kBytes : Storage::kFloats;
  return !e.activate && e.weight_zeros == nullptr && e.weight_sums == nullptr &&
         e.output_storage == kOwn &&
         (e.residual_storage == Storage::kNone ||
          (e.residual_storage == kOwn && columns > (vectors - 1) * kLanes));
}

/// Any epilogue, for a tile in memory.
template <class Sum, int kVectors>
BITFOLD_INLINE void finish_spilled(const Sum* spilled, int64_t rows, const Epilogue& e,
                                   const Destination& to) {
  if (has_quick_curve(e)) return finish_by_rows<Sum, kVectors>(spilled, rows, e, to);
  if constexpr (std::is_same_v<Sum, I32> && kVectors == kTileVectors) {
    if (goes_straight_to_floats(e, to.columns)) {
      return finish_to_floats(spilled, rows, e, to);
    }
  }
  finish_from_memory(spilled, rows, kVectors, e, to);
}

template <class Sum, int kRows, int kVectors>
BITFOLD_INLINE void finish(Sum (&sums)[kRows][kVectors], const Epilogue& e, const Destination& to,
                           bool in_registers) {
  if (in_registers) [[likely]] {
    finish_in_registers(sums, e, to);
  } else {
    // Copies, so that the sums and `to` themselves never need an address.
    Sum spilled[kRows * kVectors];
    for_tile<kRows, kVectors>([&](int64_t r, int64_t v)
                                  BITFOLD_LAMBDA { spilled[r * kVectors + v] = sums[r][v]; });
    finish_spilled<Sum, kVectors>(spilled, kRows, e, Destination{to});
  }
}

}  // namespace bitfold::BITFOLD_SET
