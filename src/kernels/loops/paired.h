// See PairedKernel in kernels/gemm.h.
#pragma once

#include "kernels/loops/gemm.h"

namespace bitfold::BITFOLD_SET {

#if defined(__AVX512VNNI__)

/// Three of five rows keep the two multipliers and the four adders of a Zen core equally busy.
BITFOLD_INLINE bool is_paired_row(int64_t row) {
  return row % 2 == 0;
}

inline void sum_paired_rows(const GemmCall& call, int32_t* terms) {
  using Pairs = uint64_t __attribute__((vector_size(kVectorBytes)));
  const I32 shifts = bits_as<I32>(0x40404040C0C0C0C0 + Pairs{});
  for (const Tile* tile = call.tiles; tile != call.tiles + call.tile_count; ++tile) {
    I32 sums[kPairedRows] = {};
    for (const Run* run = call.runs + tile->first_run;
         run != call.runs + tile->first_run + tile->runs; ++run) {
      in_stretches<kVectorBytes>(int64_t{run->steps} * kGroup, [&](int64_t k,
                                                                   int64_t count) BITFOLD_LAMBDA {
        BITFOLD_UNROLL
        for (int r = 0; r < kPairedRows; ++r) {
          const I32 x = bits_as<I32>(load_bytes(
              static_cast<const uint8_t*>(call.input) + tile->input[r] + run->input + k, count));
          // With the second step's inputs added to the first step's shifts, which an int8 still
          // holds.
          const Bytes second = is_paired_row(r) ? bits_as<Bytes>(bits_as<Pairs>(x) >> 32) : Bytes{};
          sums[r] = dot(sums[r], x, bits_as<I32>(bits_as<Bytes>(shifts) + second));
        }
      });
    }
    for (const I32 sum : sums) *terms++ = _mm512_reduce_add_epi32(raw(sum));
  }
}

template <int kVectors>
[[gnu::noinline]] void multiply_paired(const GemmCall& call, const PairedTerms& terms) {
  constexpr int64_t kStepWeights = int64_t{kVectors} * kVectorBytes;
  const Epilogue& epilogue = *call.epilogue;
  const bool in_registers = fits_registers<I32>(epilogue, kVectors, call.columns);
  const int64_t prefetch_step = call.prefetch_step;
  auto prefetch = bits_as<uintptr_t>(call.prefetch);
  const int32_t* row_terms = terms.rows;
  for (const Tile* tile = call.tiles; tile != call.tiles + call.tile_count;
       ++tile, row_terms += kPairedRows) {
    I32 sums[kPairedRows][kVectors];
    start_sums(sums, epilogue, call.first_column);
    const uint8_t* rows[kPairedRows];
    for_tile<kPairedRows, kVectors>([&](int64_t r, int64_t v) BITFOLD_LAMBDA {
      rows[r] = static_cast<const uint8_t*>(call.input) + tile->input[r];
      const I32 column =
          is_paired_row(r) ? load<I32>(terms.columns + call.first_column + v * kLanes) : I32{};
      sums[r][v] = wrapping_add(sums[r][v], -(column + row_terms[r]));
    });
    const auto* weights = static_cast<const int8_t*>(call.panel);
    for (const Run* run = call.runs + tile->first_run;
         run != call.runs + tile->first_run + tile->runs; ++run) {
      const int64_t stop = run->input + int64_t{run->steps} * kGroup;
      int64_t k = run->input;
      do {
        I32 first[kVectors];
        I32 second[kVectors];
        BITFOLD_UNROLL
        for (int64_t v = 0; v < kVectors; ++v) {
          first[v] = load<I32>(weights + v * kVectorBytes);
          second[v] = load<I32>(weights + kStepWeights + v * kVectorBytes);
        }
        __builtin_prefetch(bits_as<const void*>(prefetch), 0, 2);
        __builtin_prefetch(bits_as<const void*>(prefetch + prefetch_step), 0, 2);
        BITFOLD_UNROLL
        for (int r = 0; r < kPairedRows; ++r) {
          const I32 x0 = splat(load<int32_t>(rows[r] + k));
          const I32 x1 = splat(load<int32_t>(rows[r] + k + kGroup));
          BITFOLD_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            sums[r][v] = is_paired_row(r) ? dot_of_sums(sums[r][v], x0, second[v], x1, first[v])
                                          : dot(sums[r][v], x0, first[v]);
          }
          BITFOLD_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            if (!is_paired_row(r)) sums[r][v] = dot(sums[r][v], x1, second[v]);
          }
        }
        prefetch += 2 * prefetch_step;
        weights += 2 * kStepWeights;
        k += int64_t{2} * kGroup;
      } while (k != stop);
    }
    finish(sums, epilogue, {call.first_column, call.columns, call.first_output, tile->output},
           in_registers);
  }
}

inline void paired_gemm(const GemmCall& call, const PairedTerms& terms) {
  constexpr void (*kWidths[])(const GemmCall&, const PairedTerms&) = {
      multiply_paired<1>, multiply_paired<2>, multiply_paired<3>, multiply_paired<4>};
  kWidths[(call.columns - 1) / kLanes](call, terms);
}

inline constexpr PairedKernel kPaired{sum_paired_rows, paired_gemm};

#else

// With 16 registers, a tile is too small to gain.
inline constexpr PairedKernel kPaired{};

#endif

}  // namespace bitfold::BITFOLD_SET
