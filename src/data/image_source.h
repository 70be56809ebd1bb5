#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "data/image.h"

namespace bitfold {

/// Which half of a dataset that comes already split, as CIFAR and MNIST do.
enum class DataPart { kTrain, kTest };

/// Images as they are stored, before any preprocessing.
struct ImageSource {
  int64_t count = 0;
  /// Empty if the images have none.
  std::vector<int64_t> labels;
  /// The size of every image, if the format has just one.
  std::optional<ImageSize> size;
  /// Several threads call it at once.
  std::function<Image(int64_t index)> load;
  /// Gives back the mapped pages that load() touched.
  std::function<void()> release = [] {};
};

}  // namespace bitfold
