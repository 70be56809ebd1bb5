#pragma once

#include <filesystem>
#include <utility>

#include "onnx/model_file.h"
#include "runtime/model.h"

namespace bitfold {

/// Makes a model ready to run. Errors name its file.
inline Model load_model(StoredModel stored) {
  return with_context(stored.files[0], [&] { return Model(std::move(stored.graph)); });
}

inline Model load_model(const std::filesystem::path& path) {
  return load_model(read_stored_model(path));
}

}  // namespace bitfold
