#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace bitfold {

struct LabelledFile {
  std::string name;
  int64_t label = 0;
  int64_t line = 0;
};

/// Reads the text of a labels.tsv: on each line an image's file name and its class number. Titles,
/// a header, comments and empty rows are passed over. Errors name the line.
std::vector<LabelledFile> parse_label_table(std::string_view text);

}  // namespace bitfold
