// Resizing that gives the very pixels of Pillow's, which most vision models were trained on: a
// separable filter that widens as the image shrinks, in fixed point, rounded after each pass.
#pragma once

#include <cstdint>

#include "data/image.h"

namespace bitfold {

enum class ResizeFilter { kNearest, kBilinear, kBicubic, kLanczos };

struct ImageWindow {
  int64_t top = 0;
  int64_t left = 0;
  ImageSize size;
};

/// A window of what a grey or RGB `image` is when resized to `size`. The rest is not computed.
Image resize(const Image& image, ImageSize size, ResizeFilter filter, const ImageWindow& window);

}  // namespace bitfold
