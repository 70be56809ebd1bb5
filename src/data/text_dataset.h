#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "data/dataset.h"
#include "data/table.h"
#include "data/text_settings.h"

namespace bitfold {

/// Tokenizes a file's samples. Inputs get the ids, the mask, the token types or the positions, as
/// their names say. Samples are padded only where the model's shapes demand it.
std::shared_ptr<const Dataset> open_text(const std::filesystem::path& path,
                                         std::span<const Port> inputs, const TextSettings& settings,
                                         const Warn& warn);

}  // namespace bitfold
