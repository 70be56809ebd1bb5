#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "data/image_source.h"

namespace bitfold {

/// JPEG and PNG files, with no labels.
ImageSource open_image_files(std::vector<std::filesystem::path> files);

/// The images that the folder's labels.tsv lists, in its order. With no such file, those in the
/// folder or in one subfolder per class, in sorted order. `warn` hears of images that are left out.
ImageSource open_image_folder(const std::filesystem::path& folder,
                              const std::function<void(const std::string&)>& warn);

}  // namespace bitfold
