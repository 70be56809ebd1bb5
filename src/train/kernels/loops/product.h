#pragma once

#include "train/kernels/loops/words.h"
#include "train/kernels/training_kernels.h"

namespace bitfold::BITFOLD_SET {

inline constexpr int kProductRows = 6;

template <int kRows, int kVectors>
void multiply_tile(const PanelProduct& product, int64_t first_row, const float* upcoming,
                   int64_t upcoming_step) {
  float* target = product.sums + first_row * kPanelWidth;
  F32 sums[kRows][kVectors];
  BITFOLD_UNROLL
  for (int row = 0; row < kRows; ++row) {
    BITFOLD_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[row][v] =
          product.accumulates ? load<F32>(target + row * kPanelWidth + v * kLanes) : F32{};
    }
  }
  const float* left = product.left + first_row * product.left_row;
  const float* panel = product.panel;
  const int64_t left_row = product.left_row;
  const int64_t left_step = product.left_step;
  for (int64_t step = product.steps; step > 0; --step) {
    __builtin_prefetch(upcoming, 0, 2);
    upcoming += upcoming_step;
    F32 right[kVectors];
    BITFOLD_UNROLL
    for (int v = 0; v < kVectors; ++v) right[v] = load<F32>(panel + v * kLanes);
    BITFOLD_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const auto word = bits_as<F32>(splat(load<int32_t>(left + row * left_row)));
      BITFOLD_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[row][v] = dot_words(sums[row][v], word, right[v]);
    }
    left += left_step;
    panel += kPanelWidth;
  }
  BITFOLD_UNROLL
  for (int row = 0; row < kRows; ++row) {
    BITFOLD_UNROLL
    for (int v = 0; v < kVectors; ++v) store(target + row * kPanelWidth + v * kLanes, sums[row][v]);
  }
}

using TileProduct = void (*)(const PanelProduct&, int64_t, const float*, int64_t);

template <int kRows = kProductRows, int kVectors = kTileVectors>
TileProduct tile_product(int64_t rows, int64_t vectors) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return tile_product<kRows - 1, kVectors>(rows, vectors);
  }
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return tile_product<kRows, kVectors - 1>(rows, vectors);
  }
  return multiply_tile<kRows, kVectors>;
}

inline void multiply(const PanelProduct& product) {
  const int64_t vectors = (product.columns + kLanes - 1) / kLanes;
  const int64_t tiles = (product.rows + kProductRows - 1) / kProductRows;
  const int64_t upcoming_step = kPanelWidth / tiles;
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t rows = (product.rows - row) / (tiles - tile);
    tile_product(rows, vectors)(
        product, row, product.upcoming + tile * product.steps * upcoming_step, upcoming_step);
    row += rows;
  }
}

}  // namespace bitfold::BITFOLD_SET
