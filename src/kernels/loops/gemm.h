#pragma once

#include "kernels/gemm.h"
#include "kernels/loops/arithmetic.h"
#include "kernels/loops/epilogue.h"
#include "kernels/loops/expand.h"

namespace bitfold::BITFOLD_SET {

/// Multiplies tiles from `tile` on, for as long as they have kRows rows. Returns the next one.
template <class A, int kRows, int kVectors>
[[gnu::noinline]] const Tile* multiply_tiles(const GemmCall& call, const Tile* tile,
                                             uintptr_t& next_prefetch) {
  using Input = typename A::Input;
  using Sum = typename A::Sum;
  constexpr int64_t kStepWeights = int64_t{kVectors} * kLanes * A::kDepth;
  const Epilogue& epilogue = *call.epilogue;
  const bool in_registers = fits_registers<Sum>(epilogue, kVectors, call.columns);
  const int64_t prefetch_step = call.prefetch_step;
  uintptr_t prefetch = next_prefetch;

  for (const Tile* end = call.tiles + call.tile_count; tile != end && tile->rows == kRows; ++tile) {
    Sum sums[kRows][kVectors];
    start_sums(sums, epilogue, call.first_column);
    const Input* rows[kRows];
    BITFOLD_UNROLL
    for (int r = 0; r < kRows; ++r)
      rows[r] = static_cast<const Input*>(call.input) + tile->input[r];

    const Run* run = call.runs + tile->first_run;
    for (const Run* last = run + tile->runs; run != last; ++run) {
      const auto* panel =
          static_cast<const typename A::Weight*>(call.panel) + run->first_step * kStepWeights;
      const int64_t stop = run->input + int64_t{run->steps} * A::kDepth;
      int64_t k = run->input;
      do {
        Sum weights[kVectors];
        BITFOLD_UNROLL
        for (int64_t v = 0; v < kVectors; ++v)
          weights[v] = A::weights(panel + v * kLanes * A::kDepth);
        __builtin_prefetch(bits_as<const void*>(prefetch), 0, 2);
        BITFOLD_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Sum inputs = A::broadcast(rows[r] + k);
          BITFOLD_UNROLL
          for (int v = 0; v < kVectors; ++v) sums[r][v] = dot(sums[r][v], inputs, weights[v]);
        }
        prefetch += prefetch_step;
        panel += kStepWeights;
        k += A::kDepth;
      } while (k != stop);
    }
    finish(sums, epilogue, {call.first_column, call.columns, call.first_output, tile->output},
           in_registers);
  }
  next_prefetch = prefetch;
  return tile;
}

/// Picks the instance of multiply_tiles() for this tile and panel.
template <class A, int kRows, int kVectors>
BITFOLD_INLINE const Tile* multiply_fitted(const GemmCall& call, const Tile* tile,
                                           uintptr_t& prefetch) {
  if constexpr (kVectors > 1) {
    if (call.columns <= int64_t{kVectors - 1} * kLanes) {
      return multiply_fitted<A, kRows, kVectors - 1>(call, tile, prefetch);
    }
  }
  if constexpr (kRows > 1) {
    if (tile->rows < kRows) return multiply_fitted<A, kRows - 1, kVectors>(call, tile, prefetch);
  }
  return multiply_tiles<A, kRows, kVectors>(call, tile, prefetch);
}

template <class A>
void gemm(const GemmCall& call) {
  auto prefetch = bits_as<uintptr_t>(call.prefetch);
  for (const Tile* tile = call.tiles; tile != call.tiles + call.tile_count;) {
    tile = multiply_fitted<A, kTileRows, kTileVectors>(call, tile, prefetch);
  }
}

template <class A>
inline constexpr GemmKernel kGemm{gemm<A>,
                                  expand<typename A::Element>,
                                  kLanes,
                                  kTileVectors,
                                  A::kDepth,
                                  sizeof(typename A::Input),
                                  sizeof(typename A::Weight)};

inline int64_t spin_dot_products(int64_t turns) {
  constexpr int kSums = 12;
  // Volatile, so that the compiler can neither foresee the operands nor drop the results.
  volatile int32_t opaque = 1;
  I32 sums[kSums];
  BITFOLD_UNROLL
  for (I32& sum : sums) sum = splat(int32_t{opaque});
  const I32 weights = splat(int32_t{opaque});
  for (int64_t turn = 0; turn < turns; ++turn) {
    const I32 inputs = splat(int32_t{opaque});
    BITFOLD_UNROLL
    for (I32& sum : sums) sum = dot(sum, inputs, weights);
  }
  BITFOLD_UNROLL
  for (const I32& sum : sums) opaque = sum[0];
  return turns * kSums * kLanes * kGroup;
}

}  // namespace bitfold::BITFOLD_SET
