#include "data/framing.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "data/resize.h"

namespace bitfold {
namespace {

/// Keeps the proportions and rounds down, as torchvision does.
ImageSize with_height(ImageSize size, int64_t height) {
  return {height, std::max<int64_t>(height * size.width / size.height, 1)};
}

ImageSize with_width(ImageSize size, int64_t width) {
  return {std::max<int64_t>(width * size.height / size.width, 1), width};
}

/// The largest size of these proportions that fits in `box`, rounded as YOLOX's loader rounds it.
ImageSize fitted_inside(ImageSize size, ImageSize box) {
  const auto height = static_cast<double>(size.height);
  const auto width = static_cast<double>(size.width);
  const double zoom =
      std::min(static_cast<double>(box.height) / height, static_cast<double>(box.width) / width);
  return {static_cast<int64_t>(std::max(height * zoom, 1.0)),
          static_cast<int64_t>(std::max(width * zoom, 1.0))};
}

/// Where a centre crop starts. torchvision rounds ties to even.
int64_t crop_offset(int64_t length, int64_t kept) {
  return std::llrint(static_cast<double>(length - kept) / 2);
}

}  // namespace

Framing::Framing(Preprocessing preprocessing, ImageSize model)
    : settings_(std::move(preprocessing)), model_(model) {
  if (settings_.crop && settings_.crop->height > 0) {
    canvas_ = settings_.crop;
  } else if (settings_.resize && !settings_.crop) {
    canvas_ = settings_.resize;
  } else if (settings_.short_side && settings_.letterbox) {
    canvas_ = ImageSize{*settings_.short_side, *settings_.short_side};
  } else if (model.height > 0 && model.width > 0) {
    canvas_ = model;
  } else if (settings_.crop || settings_.letterbox) {
    bad_input("the model takes images of any size, so give one with {}",
              settings_.crop ? "--crop" : "--resize");
  }
}

ImageSize Framing::resized_size(ImageSize size) const {
  if (settings_.letterbox) return fitted_inside(size, *canvas_);
  if (settings_.resize) return *settings_.resize;
  if (const std::optional<int64_t> side = settings_.short_side) {
    return size.width <= size.height ? with_width(size, *side) : with_height(size, *side);
  }
  if (settings_.crop) {
    const bool taller = size.height * canvas_->width >= canvas_->height * size.width;
    return taller ? with_width(size, canvas_->width) : with_height(size, canvas_->height);
  }
  if (canvas_) return *canvas_;
  if (model_.height > 0) return with_height(size, model_.height);
  return model_.width > 0 ? with_width(size, model_.width) : size;
}

Image Framing::apply(Image image) const {
  const ImageSize resized = resized_size(image.size);
  const ImageSize framed = canvas_.value_or(resized);
  const ImageSize kept{std::min(resized.height, framed.height),
                       std::min(resized.width, framed.width)};
  if (image.size != resized || kept != resized) {
    const ImageWindow window{crop_offset(resized.height, kept.height),
                             crop_offset(resized.width, kept.width), kept};
    image = resize(image, resized, settings_.filter, window);
  }
  if (kept == framed) return image;

  Image canvas(framed, image.channels, settings_.letterbox.value_or(0));
  if (settings_.letterbox) {
    paste(image, 0, 0, canvas);
  } else {
    paste(image, (framed.height - kept.height) / 2, (framed.width - kept.width) / 2, canvas);
  }
  return canvas;
}

}  // namespace bitfold
