#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "data/array_fit.h"
#include "data/dataset.h"
#include "graph/graph.h"

namespace bitfold {

/// The samples of .npz and .npy files, one file after another.
std::shared_ptr<const Dataset> open_arrays(std::span<const std::filesystem::path> files,
                                           std::span<const Port> inputs);

/// The samples of arrays that were made from the file at `path`.
std::shared_ptr<const Dataset> open_fitted(const std::filesystem::path& path, FittedArrays fitted,
                                           std::span<const Port> inputs);

}  // namespace bitfold
