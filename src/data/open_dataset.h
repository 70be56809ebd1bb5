#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "data/dataset.h"
#include "data/image_source.h"
#include "data/preprocessing.h"
#include "graph/graph.h"

namespace bitfold {

struct DataOptions {
  /// What is taken of a CIFAR or IDX folder.
  DataPart part = DataPart::kTest;
  /// For images of every form. Arrays are taken as they are.
  Preprocessing preprocessing;
  /// Hears of what was left out.
  std::function<void(const std::string&)> warn = [](const std::string&) {};
};

/// Opens arrays, images, CIFAR or IDX, as a file or a folder, and fits the samples to a model's
/// inputs. The result has at least one sample.
std::shared_ptr<const Dataset> open_dataset(const std::filesystem::path& path,
                                            std::span<const Port> inputs,
                                            const DataOptions& options = {});

/// Whether open_dataset() finds arrays there, to which no preprocessing applies.
bool holds_arrays(const std::filesystem::path& path);

}  // namespace bitfold
