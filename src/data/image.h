#pragma once

#include <cstdint>
#include <vector>

namespace bitfold {

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;

  friend bool operator==(const ImageSize&, const ImageSize&) = default;
};

/// Rejects a size with no pixels, or with more than 2^28.
void check_image_size(ImageSize size);

/// Rows of 8-bit pixels, with the channels of each pixel together: grey, RGB, or four inks.
struct Image {
  Image() = default;
  /// Rejects what check_image_size() does.
  Image(ImageSize size, int channels, uint8_t fill = 0);

  const uint8_t* at(int64_t y, int64_t x = 0) const {
    return pixels.data() + (y * size.width + x) * channels;
  }
  uint8_t* at(int64_t y, int64_t x = 0) { return pixels.data() + (y * size.width + x) * channels; }

  ImageSize size;
  int channels = 0;
  std::vector<uint8_t> pixels;
};

/// The luma of ITU-R 601, as Pillow's convert("L") computes it.
Image to_grey(Image image);

/// Turns an image upright, given its EXIF orientation from 1 to 8.
Image upright(Image image, int orientation);

/// Copies `image` onto a canvas that has room for it.
void paste(const Image& image, int64_t top, int64_t left, Image& canvas);

}  // namespace bitfold
