#pragma once

#include "kernels/gemm.h"
#include "kernels/loops/arithmetic.h"
#include "kernels/loops/epilogue.h"
#include "kernels/loops/expand.h"

namespace bitfold::BITFOLD_SET {

/// Reads weights from a panel that is ready.
template <class A>
class ReadyWeights {
 public:
  static constexpr bool kOneTile = false;

  explicit ReadyWeights(const GemmCall& call)
      : panel_(static_cast<const typename A::Weight*>(call.panel)) {}

  BITFOLD_INLINE void seek(int64_t weights) { next_ = panel_ + weights; }

  template <int kVectors>
  BITFOLD_INLINE void read(typename A::Sum (&weights)[kVectors]) {
    BITFOLD_UNROLL
    for (auto& vector : weights) {
      vector = A::weights(next_);
      next_ += kLanes * A::kDepth;
    }
  }

 private:
  const typename A::Weight* panel_;
  const typename A::Weight* next_ = nullptr;
};

/// Expands labels in registers, beside the dot products of one tile, and leaves the panel ready for
/// the others. A step must take whole lines of labels.
template <int kBits>
class ExpandedWeights {
 public:
  static constexpr bool kOneTile = true;

  explicit ExpandedWeights(const GemmCall& call)
      : expansion_(*call.expansion),
        table_(load_short_table(static_cast<const uint8_t*>(expansion_.table))),
        stride_(call.tile_count > 1 ? kTileVectors * kVectorBytes : 0) {}

  BITFOLD_INLINE void seek(int64_t weights) {
    labels_ = expansion_.labels + weights * kBits / 8;
    next_ = static_cast<uint8_t*>(expansion_.panel) + weights;
  }

  template <int kVectors>
  BITFOLD_INLINE void read(I32 (&weights)[kVectors]) {
    BITFOLD_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      weights[v] = bits_as<I32>(look_up_short(table_, labels_in_line<kBits>(labels_, v, 0)));
    }
    BITFOLD_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) store(next_ + v * kVectorBytes, weights[v]);
    labels_ += kVectors * kVectorBytes * kBits / 8;
    next_ += stride_;
  }

 private:
  const ExpandCall& expansion_;
  Bytes table_;
  /// With no other tile to read the panel, all steps are written to one place in the L1 cache.
  int64_t stride_;
  const uint8_t* labels_ = nullptr;
  uint8_t* next_ = nullptr;
};

/// Multiplies tiles from `tile` on, for as long as they have kRows rows. Returns the next one.
template <class A, class Weights, int kRows, int kVectors>
[[gnu::noinline]] const Tile* multiply_tiles(const GemmCall& call, const Tile* tile,
                                             uintptr_t& next_prefetch) {
  using Input = typename A::Input;
  using Sum = typename A::Sum;
  constexpr int64_t kStepWeights = int64_t{kVectors} * kLanes * A::kDepth;
  const Epilogue& epilogue = *call.epilogue;
  const bool in_registers = fits_registers<Sum>(epilogue, kVectors, call.columns);
  const int64_t prefetch_step = call.prefetch_step;
  uintptr_t prefetch = next_prefetch;

  Weights panel(call);

  for (const Tile* end = Weights::kOneTile ? tile + 1 : call.tiles + call.tile_count;
       tile != end && tile->rows == kRows; ++tile) {
    Sum sums[kRows][kVectors];
    start_sums(sums, epilogue, call.first_column);
    const Input* rows[kRows];
    BITFOLD_UNROLL
    for (int r = 0; r < kRows; ++r)
      rows[r] = static_cast<const Input*>(call.input) + tile->input[r];

    if constexpr (std::is_same_v<Sum, I32> && kVectors == kTileVectors) {
      if (!in_registers) prefetch_floats(epilogue, call.first_output, tile->output, kRows);
    }

    const Run* run = call.runs + tile->first_run;
    for (const Run* last = run + tile->runs; run != last; ++run) {
      panel.seek(run->first_step * kStepWeights);
      const int64_t stop = run->input + int64_t{run->steps} * A::kDepth;
      int64_t k = run->input;
      do {
        Sum weights[kVectors];
        panel.read(weights);
        __builtin_prefetch(bits_as<const void*>(prefetch), 0, 2);
        BITFOLD_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Sum inputs = A::broadcast(rows[r] + k);
          BITFOLD_UNROLL
          for (int v = 0; v < kVectors; ++v) sums[r][v] = dot(sums[r][v], inputs, weights[v]);
        }
        prefetch += prefetch_step;

        k += A::kDepth;
      } while (k != stop);
    }
    if (std::is_same_v<Sum, I32> && !Weights::kOneTile &&
        epilogue.output_storage == Storage::kSums) {
      auto* output = static_cast<int32_t*>(epilogue.output) + call.first_output;
      BITFOLD_UNROLL
      for (int r = 0; r < kRows; ++r) {
        int32_t* row = output + tile->output[r];
        BITFOLD_UNROLL
        for (int64_t v = 0; v < kVectors; ++v) store(row + v * kLanes, sums[r][v]);
      }
      continue;
    }
    finish(sums, epilogue, {call.first_column, call.columns, call.first_output, tile->output},
           in_registers);
  }
  next_prefetch = prefetch;
  return tile;
}

/// Picks the instance of multiply_tiles() for this tile and panel.
template <class A, class Weights, int kRows, int kVectors>
BITFOLD_INLINE const Tile* multiply_fitted(const GemmCall& call, const Tile* tile,
                                           uintptr_t& prefetch) {
  if constexpr (kVectors > 1 && !Weights::kOneTile) {
    if (call.columns <= int64_t{kVectors - 1} * kLanes) {
      return multiply_fitted<A, Weights, kRows, kVectors - 1>(call, tile, prefetch);
    }
  }
  if constexpr (kRows > 1) {
    if (tile->rows < kRows)
      return multiply_fitted<A, Weights, kRows - 1, kVectors>(call, tile, prefetch);
  }
  return multiply_tiles<A, Weights, kRows, kVectors>(call, tile, prefetch);
}

/// Fills the panel, where it can as part of the first tile. Returns the first tile that is left.
template <class A>
BITFOLD_INLINE const Tile* expand_panel(const GemmCall& call, uintptr_t& prefetch) {
  const ExpandCall& expansion = *call.expansion;
  if constexpr (A::kDepth == 4 && kVectorBytes == kLabelLine && kTileVectors == 4) {
    int64_t steps = 0;
    for (int run = 0; run < call.tiles->runs; ++run)
      steps += call.runs[call.tiles->first_run + run].steps;
    if (steps == expansion.steps && expansion.step_elements == 4 * kLabelLine &&
        expansion.factors == nullptr) {
      if (expansion.bits == 4)
        return multiply_fitted<A, ExpandedWeights<4>, kTileRows, 4>(call, call.tiles, prefetch);
      if (expansion.bits == 2)
        return multiply_fitted<A, ExpandedWeights<2>, kTileRows, 4>(call, call.tiles, prefetch);
    }
  }
  expand<typename A::Element>(expansion);
  return call.tiles;
}

template <class A>
void gemm(const GemmCall& call) {
  auto prefetch = bits_as<uintptr_t>(call.prefetch);
  const Tile* tile = call.expansion != nullptr ? expand_panel<A>(call, prefetch) : call.tiles;
  while (tile != call.tiles + call.tile_count) {
    tile = multiply_fitted<A, ReadyWeights<A>, kTileRows, kTileVectors>(call, tile, prefetch);
  }
}

template <class A>
inline constexpr GemmKernel kGemm{gemm<A>,
                                  kLanes,
                                  kTileVectors,
                                  A::kDepth,
                                  sizeof(typename A::Input),
                                  sizeof(typename A::Weight)};

inline int64_t spin_dot_products(int64_t turns) {
  // Volatile, so that the compiler can neither foresee the operands nor drop the results.
  volatile int32_t unknown = 1;
  I32 sums[kTileRows][kTileVectors] = {};
  I32 weights[kTileVectors];
  BITFOLD_UNROLL
  for (I32& vector : weights) vector = splat(int32_t{unknown});
  for (int64_t turn = 0; turn < turns; ++turn) {
    BITFOLD_UNROLL
    for (auto& row : sums) {
      const I32 inputs = splat(int32_t{unknown});
      BITFOLD_UNROLL
      for (int v = 0; v < kTileVectors; ++v) row[v] = dot(row[v], inputs, weights[v]);
    }
  }
  for_tile<kTileRows, kTileVectors>([&](int64_t r, int64_t v) BITFOLD_LAMBDA {
    for (int lane = 0; lane < kLanes; ++lane) unknown = I32{sums[r][v]}[lane];
  });
  return turns * kTileRows * kTileVectors * kLanes * kGroup;
}

}  // namespace bitfold::BITFOLD_SET
