#pragma once

#include <filesystem>

#include "data/image.h"

namespace bitfold {

/// Whether the name is that of a JPEG or PNG file.
bool is_image_file(const std::filesystem::path& path);

/// Decodes a JPEG or PNG file, whatever its name, to upright grey or RGB. Alpha is dropped, and
/// 16-bit samples keep their high byte.
Image read_image(const std::filesystem::path& path);

}  // namespace bitfold
