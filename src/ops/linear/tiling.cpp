#include "ops/linear/tiling.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/arithmetic.h"
#include "base/error.h"

namespace bitfold {
namespace {

/// The taps [begin, end) of one axis.
struct TapSpan {
  int64_t begin;
  int64_t end;

  bool holds(TapSpan other) const { return begin <= other.begin && other.end <= end; }
};

struct TapBox {
  TapSpan y;
  TapSpan x;

  /// Larger boxes come first, so that the first tile reads the whole panel.
  bool operator<(const TapBox& other) const { return key() < other.key(); }
  std::array<int64_t, 4> key() const { return {-area(), y.begin, y.end, x.begin}; }
  int64_t area() const { return (y.end - y.begin) * (x.end - x.begin); }
  bool holds(const TapBox& other) const { return y.holds(other.y) && x.holds(other.x); }
};

struct TilePixel {
  int32_t input;
  int32_t output;
};

using PixelClasses = std::map<TapBox, std::vector<TilePixel>>;

int32_t tile_offset(int64_t offset) {
  if (offset > INT32_MAX / 2) bad_input("one row of its input or output is too large");
  return static_cast<int32_t>(offset);
}

TapSpan taps_on_image(const WindowAxis& axis, int64_t output, bool skip_padding) {
  const int64_t first = output * axis.stride - axis.pad_before;
  const int64_t begin = first >= 0 ? 0 : ceil_div(-first, axis.dilation);
  const int64_t end = std::min(axis.kernel, ceil_div(axis.input - first, axis.dilation));
  return skip_padding && begin < end ? TapSpan{begin, end} : TapSpan{0, axis.kernel};
}

PixelClasses classify_pixels(const LayerShape& shape, const PanelLayout& layout, const Band& band,
                             InputPitch pitch, bool skip_padding) {
  const Window& window = shape.window;
  // A run can start only at a whole step.
  const bool skip_columns =
      skip_padding && (layout.run_taps == 1 || window.channels % layout.kernel.group == 0);
  PixelClasses classes;
  int64_t output = 0;
  for (int64_t image = 0; image < band.images; ++image) {
    for (int64_t row = 0; row < band.rows; ++row) {
      const TapSpan rows = taps_on_image(window.y, band.first_row + row, skip_padding);
      const int64_t start = image * pitch.image + row * window.y.stride * pitch.row;
      for (int64_t x = 0; x < window.x.output; ++x, output += shape.outputs) {
        classes[{rows, taps_on_image(window.x, x, skip_columns)}].push_back(
            {tile_offset(start + x * window.x.stride * window.channels), tile_offset(output)});
      }
    }
  }
  return classes;
}

/// A short tile waits on its weights, so classes of few pixels join the least one that covers them.
void merge_small_classes(PixelClasses& classes) {
  constexpr size_t kLeastPixels = 4;
  std::vector<TapBox> boxes;
  for (const auto& entry : classes) boxes.push_back(entry.first);
  std::reverse(boxes.begin(), boxes.end());  // The smallest first.
  for (auto box = boxes.begin(); box != boxes.end(); ++box) {
    std::vector<TilePixel>& pixels = classes[*box];
    const auto cover = std::find_if(box + 1, boxes.end(), [&](auto& b) { return b.holds(*box); });
    if (pixels.size() >= kLeastPixels || cover == boxes.end()) continue;
    classes[*cover].insert(classes[*cover].end(), pixels.begin(), pixels.end());
    classes.erase(*box);
  }
}

/// Adds the runs of a box, and returns their steps.
int64_t add_runs(const LayerShape& shape, const PanelLayout& layout, const TapBox& box,
                 InputPitch pitch, std::vector<Run>& runs) {
  const Window& window = shape.window;
  const int64_t group = layout.kernel.group;
  const int64_t taps = std::min(layout.run_taps, box.x.end - box.x.begin);
  const int64_t steps = ceil_div(taps * shape.group_inputs(), group);
  for (int64_t y = box.y.begin; y < box.y.end; ++y) {
    for (int64_t x = box.x.begin; x < box.x.end; x += taps) {
      const int64_t tap = y * window.x.kernel + x;
      const int64_t depth =
          tap / layout.run_taps * layout.run_length + tap % layout.run_taps * window.channels;
      const int64_t input =
          y * window.y.dilation * pitch.row + x * window.x.dilation * window.channels;
      runs.push_back({tile_offset(input), tile_offset(depth / group), tile_offset(steps)});
    }
  }
  return box.area() / taps * steps;
}

}  // namespace

Tiling tile_band(const LayerShape& shape, const PanelLayout& layout, const Band& band,
                 InputPitch pitch, bool skip_padding) {
  PixelClasses classes = classify_pixels(shape, layout, band, pitch, skip_padding);
  merge_small_classes(classes);
  Tiling tiling;
  for (const auto& [box, pixels] : classes) {
    const auto first_run = static_cast<int32_t>(tiling.runs.size());
    const int64_t steps = add_runs(shape, layout, box, pitch, tiling.runs);
    const auto runs = static_cast<int32_t>(tiling.runs.size()) - first_run;
    // Evenly, so that the last tile is not a short one.
    for (int64_t next = 0, left = ceil_div(std::ssize(pixels), layout.tile_rows()); left > 0;
         --left) {
      Tile tile{static_cast<int32_t>(ceil_div(std::ssize(pixels) - next, left)), first_run, runs};
      for (int row = 0; row < tile.rows; ++row, ++next) {
        tile.input[row] = pixels[next].input;
        tile.output[row] = pixels[next].output;
      }
      // A kernel that always takes a whole tile computes the last row again.
      std::fill(tile.input + tile.rows, std::end(tile.input), tile.input[tile.rows - 1]);
      std::fill(tile.output + tile.rows, std::end(tile.output), tile.output[tile.rows - 1]);
      tiling.tiles.push_back(tile);
      tiling.steps += steps;
    }
  }
  return tiling;
}

}  // namespace bitfold
