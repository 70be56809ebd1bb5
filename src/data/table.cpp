#include "data/table.h"

#include <csv.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <map>

#include "data/files.h"
#include "data/numbers.h"
#include "data/text.h"

namespace bitfold {
namespace {

std::string from_utf16(std::string_view bytes) {
  std::string text(bytes.size() * 2, '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) fail("this system cannot convert UTF-16");
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread > 0) bad_input("its UTF-16 is damaged at byte {}", bytes.size() - unread);
  text.resize(text.size() - room);
  return text;
}

bool is_blank(std::string_view cell) {
  return trimmed(cell).empty();
}

/// The rows that are not blank, up to a badly quoted one.
struct ParsedRows {
  std::vector<TableRow> rows;
  std::optional<int64_t> bad_line;
  int64_t line = 0;
  TableRow open;
};

ParsedRows parse_rows(std::span<const std::string_view> lines, char separator, bool quotes) {
  const auto add_cell = [](void* bytes, size_t size, void* state) {
    static_cast<ParsedRows*>(state)->open.cells.emplace_back(static_cast<char*>(bytes), size);
  };
  const auto end_row = [](int, void* state) {
    auto& parsed = *static_cast<ParsedRows*>(state);
    if (!std::ranges::all_of(parsed.open.cells, is_blank)) {
      parsed.rows.push_back(std::move(parsed.open));
    }
    parsed.open = {.line = parsed.line + 1};
  };
  csv_parser parser{};
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, separator);
  csv_set_quote(&parser, quotes ? '"' : '\0');
  csv_set_space_func(&parser, [](unsigned char) { return 0; });  // Spaces matter to tokenizers.

  ParsedRows parsed{.open = {.line = 1}};
  const auto feed = [&](std::string_view text) {
    return csv_parse(&parser, text.data(), text.size(), add_cell, end_row, &parsed) == text.size();
  };
  const bool valid = std::ranges::all_of(lines, [&](std::string_view line) {
    ++parsed.line;
    return feed(line) && feed("\n");
  });
  if (!valid || csv_fini(&parser, add_cell, end_row, &parsed) != 0) {
    parsed.bad_line = parsed.open.line;
  }
  return parsed;
}

/// Tab-separated files often quote nothing, and then their text has quotes wherever it likes.
ParsedRows parse_as_written(std::span<const std::string_view> lines, char separator) {
  ParsedRows parsed = parse_rows(lines, separator, true);
  return parsed.bad_line && separator == '\t' ? parse_rows(lines, separator, false) : parsed;
}

/// The commonest number of cells, and how many rows have it. The greater number wins a tie.
std::pair<size_t, size_t> usual_width(const std::vector<TableRow>& rows) {
  std::map<size_t, size_t, std::greater<>> counts{{0, 0}};
  for (const TableRow& row : rows) ++counts[row.cells.size()];
  return *std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
}

/// The one that cuts the most rows alike. Commas come late, since they may be decimal ones.
char choose_separator(std::span<const std::string_view> lines, char fallback) {
  constexpr size_t kLinesTried = 500;
  char best = fallback;
  double best_share = 0;
  for (const char separator : {'\t', ';', ',', '|'}) {
    const std::vector<TableRow> rows =
        parse_as_written(lines.first(std::min(lines.size(), kLinesTried)), separator).rows;
    const auto [width, count] = usual_width(rows);
    if (width < 2) continue;
    const double share = static_cast<double>(count) / static_cast<double>(rows.size());
    if (share < 0.5 || share <= best_share) continue;
    best = separator;
    best_share = share;
  }
  return best;
}

int64_t filled_cells(const TableRow& row) {
  return std::ssize(row.cells) - std::ranges::count_if(row.cells, is_blank);
}

/// Titles are short rows, or lone cells, with no number in them.
void drop_titles(std::vector<TableRow>& rows, size_t width, const Warn& warn) {
  const auto is_title = [&](const TableRow& row) {
    const bool lone = filled_cells(row) == 1 && !is_blank(row.cells[0]);
    const bool has_number = std::ranges::any_of(
        row.cells, [](const std::string& cell) { return parse_number<double>(cell).has_value(); });
    return width > 1 && (lone || row.cells.size() < width) && !has_number;
  };
  const auto first = std::ranges::find_if_not(rows, is_title);
  if (first == rows.begin() || first == rows.end()) return;
  warn(fmt::format("what stands above line {} was taken for a title", first->line));
  rows.erase(rows.begin(), first);
}

void make_rectangular(std::vector<TableRow>& rows, size_t width) {
  std::vector<bool> used(width);
  for (TableRow& row : rows) {
    while (row.cells.size() > width && is_blank(row.cells.back())) row.cells.pop_back();
    if (row.cells.size() > width) {
      bad_input("line {} has {} fields, but most have {}; quote a field that holds the separator",
                row.line, row.cells.size(), width);
    }
    row.cells.resize(width);
    for (size_t i = 0; i < width; ++i) used[i] = used[i] || !is_blank(row.cells[i]);
  }
  for (size_t i = width; i-- > 0;) {
    if (used[i]) continue;
    for (TableRow& row : rows) row.cells.erase(row.cells.begin() + i);
  }
}

}  // namespace

std::string read_text(const std::filesystem::path& path) {
  const Tensor bytes = map_bytes(path);
  std::string_view text = text_of(bytes);
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return with_context(path.string(), [&] {
    const bool wide = text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF");
    std::string decoded = wide ? from_utf16(text) : std::string(text);
    if (decoded.find('\0') != std::string::npos) bad_input("it is not UTF-8 text; save it as such");
    return decoded;
  });
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines = split(text, text.find('\n') == text.npos ? "\r" : "\n");
  for (std::string_view& line : lines) line = line.substr(0, line.find_last_not_of('\r') + 1);
  return lines;
}

void DelimitedTable::take_header() {
  if (rows.size() == 1) bad_input("it has a header, but no samples");
  for (std::string_view name : rows[0].cells) {
    if (names.empty() && name.starts_with("# ")) name.remove_prefix(2);  // As NumPy writes it.
    names.push_back(lower_case(trimmed(name)));
  }
  rows.erase(rows.begin());
}

std::optional<size_t> DelimitedTable::column_named(std::string_view name) const {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  if (std::ranges::count(names, name) > 1) bad_input("two columns are headed '{}'", name);
  return found - names.begin();
}

std::optional<size_t> DelimitedTable::label_column() const {
  for (const std::string_view name : kLabelNames) {
    if (const std::optional<size_t> column = column_named(name)) return column;
  }
  return std::nullopt;
}

std::string DelimitedTable::describe(size_t column) const {
  return names.empty() || names[column].empty() ? fmt::format("column {}", column + 1)
                                                : fmt::format("column '{}'", names[column]);
}

bool is_table_file(const std::filesystem::path& path) {
  return extension_of(path) == ".csv" || extension_of(path) == ".tsv";
}

DelimitedTable read_table(const std::filesystem::path& path, const Warn& warn) {
  const std::string text = read_text(path);
  return with_context(path.string(), [&] {
    const std::vector<std::string_view> lines = lines_of(text);
    const char separator = choose_separator(lines, extension_of(path) == ".csv" ? ',' : '\t');
    ParsedRows parsed = parse_as_written(lines, separator);
    if (parsed.bad_line) {
      bad_input("line {} has a stray quote; put the field in quotes, and double those inside it",
                *parsed.bad_line);
    }
    if (parsed.rows.empty()) bad_input("it has no samples");
    const size_t width = usual_width(parsed.rows).first;
    drop_titles(parsed.rows, width, warn);
    make_rectangular(parsed.rows, width);
    return DelimitedTable{.separator = separator, .rows = std::move(parsed.rows)};
  });
}

bool is_label_name(std::string_view name) {
  return std::ranges::count(kLabelNames, name) > 0;
}

bool is_index_name(std::string_view name) {
  return name.empty() || name == "index" || name == "idx" || name == "id" || name == "unnamed: 0";
}

bool counts_rows(const DelimitedTable& table, size_t column) {
  constexpr size_t kFewestRows = 3;
  const std::optional<int32_t> first = parse_number<int32_t>(table.rows[0].cells[column]);
  int64_t next = first.value_or(0);
  return table.rows.size() >= kFewestRows &&
         std::ranges::all_of(table.rows, [&](const TableRow& row) {
           return parse_number<int64_t>(row.cells[column]) == next++;
         });
}

std::vector<int64_t> labels_in(const DelimitedTable& table, size_t column, const Warn& warn) {
  std::vector<int64_t> labels;
  const TableRow* other = nullptr;
  for (const TableRow& row : table.rows) {
    std::string cell = row.cells[column];
    if (cell.ends_with(",0")) cell.resize(cell.size() - 2);
    if (const auto label = as_class_number(parse_number<double>(cell).value_or(-1))) {
      labels.push_back(*label);
    } else if (other == nullptr) {
      other = &row;
    }
  }
  if (other == nullptr) return labels;
  const std::string fault = fmt::format("line {}: the label '{}' is not a class number from 0",
                                        other->line, other->cells[column].substr(0, 40));
  if (2 * labels.size() > table.rows.size()) bad_input("{}; repair or remove the row", fault);
  warn(fmt::format("{}, so {} is ignored", fault, table.describe(column)));
  return {};
}

}  // namespace bitfold
