#include "data/label_table.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "data/image_file.h"
#include "data/numbers.h"
#include "data/table.h"
#include "data/text.h"

namespace bitfold {
namespace {

using Row = std::vector<std::string>;

/// Splits at tabs or, in a line with none, at what a spreadsheet or a person put in their place.
Row split_row(std::string_view line) {
  char separator = ' ';
  for (const char candidate : {',', ';', '\t'}) {
    if (line.find(candidate) != std::string_view::npos) separator = candidate;
  }
  Row row(1);
  bool quoted = false;
  for (const char letter : line) {
    if (letter == '"') {
      quoted = !quoted;
    } else if (letter == separator && !quoted) {
      row.emplace_back();
    } else {
      row.back() += letter;
    }
  }
  for (std::string& field : row) field = std::string(trimmed(field));
  return row;
}

bool names_image(const std::string& field) {
  return is_image_file(field);
}

/// "7", or "7.0" or "7e+00" as a column of floats is written.
std::optional<int64_t> parse_class(std::string_view field) {
  return as_class_number(parse_number<double>(field).value_or(-1));
}

/// Whether a line that names no image is a faulty entry rather than a title or a header.
bool looks_like_entry(std::string_view line) {
  const std::vector<std::string_view> fields = split(line, "\t");
  return fields.size() == 2 && parse_class(fields[1]);
}

std::optional<size_t> find_label_column(const Row& header) {
  for (const std::string_view name : kLabelNames) {
    for (size_t column = 0; column < header.size(); ++column) {
      if (lower_case(header[column]) == name) return column;
    }
  }
  return std::nullopt;
}

int64_t label_of(Row row, const std::string& name, std::optional<size_t> column) {
  if (column && *column < row.size() && row.size() > 2) row = Row{row[*column]};
  std::erase(row, name);
  std::erase(row, "");
  if (row.empty()) bad_input("'{}' has no label; put a tab and its class number after it", name);
  if (row.size() > 1) {
    bad_input("any of '{}' could be the label; keep two columns, or head one 'label'",
              join(row, "', '"));
  }
  const std::optional<int64_t> label = parse_class(row[0]);
  if (!label) bad_input("the label '{}' is not a class number; number the classes from 0", row[0]);
  return *label;
}

}  // namespace

std::vector<LabelledFile> parse_label_table(std::string_view text) {
  std::vector<LabelledFile> files;
  std::optional<size_t> label_column;
  int64_t number = 0;
  for (const std::string_view line : lines_of(text)) {
    ++number;
    if (line.find_first_not_of(" \t\r,;\"") == line.npos || line.starts_with("# ")) continue;
    const Row row = split_row(line);
    const auto name = std::find_if(row.begin(), row.end(), names_image);
    with_context(fmt::format("line {}", number), [&] {
      if (name != row.end()) {
        files.push_back({*name, label_of(row, *name, label_column), number});
      } else if (files.empty() && !looks_like_entry(line)) {
        label_column = find_label_column(row);
      } else {
        bad_input("'{}' names no JPEG or PNG file; write a file name, a tab and a class number",
                  join(row, " ").substr(0, 60));
      }
    });
  }
  if (files.empty()) {
    bad_input("it lists no images; write a file name, a tab and a class number on each line");
  }
  return files;
}

}  // namespace bitfold
