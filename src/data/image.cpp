#include "data/image.h"

#include <algorithm>

#include "base/error.h"

namespace bitfold {

void check_image_size(ImageSize size) {
  constexpr int64_t kMaxPixels = int64_t{1} << 28;
  if (size.height < 1 || size.width < 1 || size.height > kMaxPixels / size.width) {
    bad_input("an image of {}x{} pixels is outside the limit of 1 to {} pixels", size.height,
              size.width, kMaxPixels);
  }
}

Image::Image(ImageSize size, int channels, uint8_t fill) : size(size), channels(channels) {
  check_image_size(size);
  pixels.assign(size.height * size.width * channels, fill);
}

Image to_grey(Image image) {
  if (image.channels == 1) return image;
  Image grey(image.size, 1);
  const uint8_t* rgb = image.pixels.data();
  for (uint8_t& luma : grey.pixels) {
    luma = (rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16;
    rgb += 3;
  }
  return grey;
}

Image upright(Image image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  const bool transposed = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const auto [height, width] = image.size;
  Image turned(transposed ? ImageSize{width, height} : image.size, image.channels);
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const uint8_t* source =
          image.at(from_bottom ? height - 1 - y : y, from_right ? width - 1 - x : x);
      uint8_t* target = transposed ? turned.at(x, y) : turned.at(y, x);
      for (int channel = 0; channel < image.channels; ++channel) target[channel] = source[channel];
    }
  }
  return turned;
}

void paste(const Image& image, int64_t top, int64_t left, Image& canvas) {
  for (int64_t y = 0; y < image.size.height; ++y) {
    std::copy_n(image.at(y), image.size.width * image.channels, canvas.at(top + y, left));
  }
}

}  // namespace bitfold
