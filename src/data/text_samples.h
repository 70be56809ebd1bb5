#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "data/table.h"

namespace bitfold {

struct TextSamples {
  /// At least one. Each has one text or a pair.
  std::vector<TableRow> rows;
  /// Empty if the file has none.
  std::vector<int64_t> labels;
};

/// The text columns of a CSV or TSV file, or the lines of any other that are not blank.
TextSamples read_text_samples(const std::filesystem::path& path, const Warn& warn);

}  // namespace bitfold
