#pragma once

#include <filesystem>
#include <utility>

#include "onnx/model_file.h"
#include "runtime/model.h"

namespace bitfold {

/// Reads an ONNX file and makes it ready to run. Errors name the file.
inline Model load_model(const std::filesystem::path& path) {
  Graph graph = read_onnx(path);
  return with_context(path.string(), [&] { return Model(std::move(graph)); });
}

}  // namespace bitfold
