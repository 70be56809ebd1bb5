// Text files and delimited tables, as editors and spreadsheets save them.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace bitfold {

using Warn = std::function<void(const std::string&)>;

/// A file's text, without its byte order mark. With the mark of UTF-16, it is converted to UTF-8.
std::string read_text(const std::filesystem::path& path);

/// Without their ends, which are LF or CRLF, or CR in a text that has no LF.
std::vector<std::string_view> lines_of(std::string_view text);

/// What a column of labels is headed, the likeliest first.
inline constexpr std::array<std::string_view, 4> kLabelNames{"label", "labels", "class", "target"};

struct TableRow {
  /// Where it starts, from 1.
  int64_t line = 0;
  std::vector<std::string> cells;
};

/// Rows of equal width. There is at least one.
struct DelimitedTable {
  char separator = ',';
  /// In lower case and trimmed, once take_header() has found them.
  std::vector<std::string> names;
  std::vector<TableRow> rows;

  size_t width() const { return rows.at(0).cells.size(); }
  /// Makes the first row the names. Rejects a table that has no other.
  void take_header();
  /// Rejects a name that two columns have.
  std::optional<size_t> column_named(std::string_view name) const;
  std::optional<size_t> label_column() const;
  /// As in "column 'age'" or "column 3".
  std::string describe(size_t column) const;
};

/// Whether the name ends in .csv or .tsv.
bool is_table_file(const std::filesystem::path& path);

/// Finds the separator, and leaves out titles above the table, and empty rows and columns.
DelimitedTable read_table(const std::filesystem::path& path, const Warn& warn);

/// Whether a column of this name holds the labels, or only numbers the rows.
bool is_label_name(std::string_view name);
bool is_index_name(std::string_view name);
/// Whether a column counts up by one from row to row.
bool counts_rows(const DelimitedTable& table, size_t column);

/// The class numbers in a column. If it holds something else, there are none, and `warn` hears so.
std::vector<int64_t> labels_in(const DelimitedTable& table, size_t column, const Warn& warn);

}  // namespace bitfold
