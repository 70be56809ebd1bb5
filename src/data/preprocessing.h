#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/image.h"
#include "data/resize.h"
#include "graph/graph.h"

namespace bitfold {

/// How an image becomes a model's input. The steps are taken in the order of the members.
struct Preprocessing {
  /// At most one of these two is set. With neither, the model's own size decides.
  std::optional<int64_t> short_side;
  std::optional<ImageSize> resize;
  ResizeFilter filter = ResizeFilter::kBilinear;
  /// Keeps the proportions, and pads the bottom or the right with this level of grey.
  std::optional<uint8_t> letterbox;
  /// Cuts out the centre. An empty size stands for the model's own.
  std::optional<ImageSize> crop;
  bool bgr = false;
  /// For pixels in 0..1: none, one for all channels, or one for each in the model's order.
  std::vector<float> mean;
  std::vector<float> deviation;

  /// Changes a setting as the command line spells it: ("resize", "256") or ("std", "1/255"). A crop
  /// and a letterbox exclude each other, so setting one clears the other.
  void set(std::string_view name, std::string_view value);

  friend bool operator==(const Preprocessing&, const Preprocessing&) = default;
};

/// The settings that differ from the defaults, as in "resize=256 crop=224x224 bgr=1".
std::string preprocessing_text(const Preprocessing& preprocessing);

/// What store_preprocessing() left in a model's metadata, or the defaults.
Preprocessing stored_preprocessing(const NameMap<std::string>& metadata);
void store_preprocessing(const Preprocessing& preprocessing, NameMap<std::string>& metadata);

}  // namespace bitfold
