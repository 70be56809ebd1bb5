#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "data/dataset.h"
#include "data/image_source.h"
#include "data/preprocessing.h"
#include "data/table.h"
#include "data/text_settings.h"
#include "graph/graph.h"

namespace bitfold {

struct DataOptions {
  /// What is taken of a CIFAR or IDX folder.
  DataPart part = DataPart::kTest;
  /// For images of every form. Arrays are taken as they are.
  Preprocessing preprocessing;
  /// Hears of what was left out.
  Warn warn = [](const std::string&) {};
  /// With a tokenizer, tables and other files are text.
  TextSettings text;
};

/// Opens arrays, tables, text, images, CIFAR or IDX, as a file or a folder, and fits the samples to
/// a model's inputs. The result has at least one sample.
std::shared_ptr<const Dataset> open_dataset(const std::filesystem::path& path,
                                            std::span<const Port> inputs,
                                            const DataOptions& options = {});

/// An input's first value in the arrays there; absent if none has the input's name.
std::optional<Tensor> first_entry(const std::filesystem::path& path, const Port& input);

/// Whether open_dataset() finds arrays there, to which no preprocessing applies.
bool holds_arrays(const std::filesystem::path& path);

}  // namespace bitfold
