// The binary version of CIFAR-10 and CIFAR-100: records of one or two label bytes, then 32x32
// planes of red, green and blue.
#pragma once

#include <filesystem>
#include <optional>
#include <span>

#include "data/image_source.h"

namespace bitfold {

/// The part that a file of this name holds, if it is one of CIFAR's.
std::optional<DataPart> cifar_part(const std::filesystem::path& path);

/// CIFAR-100 gives its fine labels.
ImageSource open_cifar(std::span<const std::filesystem::path> files);

}  // namespace bitfold
