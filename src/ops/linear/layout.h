// Every layer with weights is a convolution here: a matrix product is one with a 1 x 1 window.
#pragma once

#include <cstdint>

#include "kernels/gemm.h"
#include "kernels/window.h"

namespace bitfold {

struct LayerShape {
  int64_t images = 1;
  Window window;
  int64_t groups = 1;
  int64_t outputs = 0;

  /// `rows` x `depth` times `depth` x `columns`.
  static LayerShape of_product(int64_t rows, int64_t depth, int64_t columns);

  int64_t group_inputs() const { return window.channels / groups; }
  int64_t group_outputs() const { return outputs / groups; }
  int64_t taps() const { return window.y.kernel * window.x.kernel; }
  int64_t pixels() const { return images * window.y.output * window.x.output; }
  int64_t macs() const { return pixels() * outputs * taps() * group_inputs(); }
};

/// Whether a product is large enough to repay the terms of a PairedKernel, and so short that they
/// fit an int32.
constexpr bool suits_paired_products(int64_t rows, int64_t depth, int64_t columns) {
  return rows >= 4 && depth >= 128 && depth <= 1 << 16 && columns >= 64;
}

/// Where a layer's weights lie once packed for a kernel. It does not depend on the input's size.
///
/// An output's weights are ordered by tap, then by channel, in runs that are padded with zeros to
/// whole steps. Where the taps of a window's line are neighbours in memory they form one run, so
/// that a first layer with three channels wastes little.
struct PanelLayout {
  PanelLayout(const LayerShape& shape, const GemmKernel& kernel);

  struct Panel {
    int64_t group;
    /// Among all of the layer's outputs, and among the padded columns.
    int64_t first_output;
    int64_t first_column;
    int64_t columns;
    int64_t offset_bytes;
    int64_t bytes;
  };

  int tile_rows() const { return paired ? kPairedRows : kTileRows; }
  int64_t panels() const { return groups * group_panels; }
  Panel panel(int64_t index) const;
  int64_t padded_columns() const { return groups * group_columns; }
  int64_t bytes() const { return padded_columns() * depth * kernel.weight_bytes; }

  GemmKernel kernel;
  /// Whether the panels are for a PairedKernel.
  bool paired = false;
  int64_t groups;
  int64_t group_outputs;
  /// Taps in a run, and its elements with padding.
  int64_t run_taps;
  int64_t run_length;
  /// All runs together.
  int64_t depth;
  /// A group's outputs, padded to whole vectors.
  int64_t group_columns;
  int64_t width;
  int64_t group_panels;
};

}  // namespace bitfold
