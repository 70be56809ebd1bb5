#pragma once

#include <cstdint>
#include <optional>

#include "data/image.h"
#include "data/preprocessing.h"

namespace bitfold {

/// Brings images of any size to the size that a model takes: resize, then crop or pad.
class Framing {
 public:
  /// A side of `model` is 0 if the model takes any length there.
  Framing(Preprocessing preprocessing, ImageSize model);

  /// The size of every framed image, unless it depends on the image.
  std::optional<ImageSize> fixed_size() const { return canvas_; }
  /// What becomes of an image of this size.
  ImageSize framed_size(ImageSize size) const { return canvas_.value_or(resized_size(size)); }
  Image apply(Image image) const;

 private:
  ImageSize resized_size(ImageSize size) const;

  Preprocessing settings_;
  ImageSize model_;
  std::optional<ImageSize> canvas_;
};

}  // namespace bitfold
