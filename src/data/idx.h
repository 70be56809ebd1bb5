// MNIST's IDX format, plain or gzipped: a type, big-endian sizes, then the elements.
#pragma once

#include <filesystem>
#include <optional>

#include "data/image_source.h"

namespace bitfold {

/// The part that a file holds, if it is named as IDX images are: "t10k-images-idx3-ubyte.gz".
std::optional<DataPart> idx_part(const std::filesystem::path& path);

/// The images of a file that idx_part() knows, with the labels of the file beside it, if any.
ImageSource open_idx(const std::filesystem::path& images);

}  // namespace bitfold
