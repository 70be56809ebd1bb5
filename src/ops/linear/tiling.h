// Sorts a band's pixels into tiles. Pixels whose windows overhang the image alike share tiles, so
// that those tiles can leave out the taps on padding: a third of the work on a 4 x 4 map.
#pragma once

#include <vector>

#include "ops/linear/layout.h"

namespace bitfold {

/// Some rows of the output of one image, or all rows of several.
struct Band {
  int64_t first_image;
  int64_t images;
  int64_t first_row;
  int64_t rows;
};

/// Distances in the memory that a band's input is read from, in elements. The first pixel's window
/// starts at its beginning.
struct InputPitch {
  int64_t image;
  int64_t row;
};

struct Tiling {
  std::vector<Tile> tiles;
  std::vector<Run> runs;
  /// The steps of all tiles together.
  int64_t steps = 0;
};

/// `skip_padding` requires that padding adds nothing to a sum.
Tiling tile_band(const LayerShape& shape, const PanelLayout& layout, const Band& band,
                 InputPitch pitch, bool skip_padding);

}  // namespace bitfold
