#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "data/dataset.h"
#include "graph/graph.h"

namespace bitfold {

/// The samples of .npz and .npy files, one file after another.
std::shared_ptr<const Dataset> open_arrays(std::span<const std::filesystem::path> files,
                                           std::span<const Port> inputs);

}  // namespace bitfold
