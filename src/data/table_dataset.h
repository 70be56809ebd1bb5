#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "data/dataset.h"
#include "data/table.h"
#include "graph/graph.h"

namespace bitfold {

/// The rows of a table of numbers. Inputs take the columns of their names or, failing that, all
/// but the labels and an index, in order.
std::shared_ptr<const Dataset> open_table(const std::filesystem::path& path,
                                          std::span<const Port> inputs, const Warn& warn);

}  // namespace bitfold
