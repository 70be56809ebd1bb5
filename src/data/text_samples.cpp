#include "data/text_samples.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "data/text.h"

namespace bitfold {
namespace {

/// Also with a suffix, as in "sentence1" or "text_b".
bool is_text_name(std::string_view name) {
  constexpr std::array<std::string_view, 11> kNames{"text",       "sentence", "question", "premise",
                                                    "hypothesis", "query",    "passage",  "context",
                                                    "document",   "content",  "review"};
  if (name.ends_with("_a") || name.ends_with("_b")) name.remove_suffix(1);
  return std::ranges::count(kNames, name.substr(0, name.find_last_not_of("_12") + 1)) > 0;
}

bool mostly_numbers(std::span<const TableRow> rows, size_t column) {
  return 2 * std::ranges::count_if(rows,
                                   [&](const TableRow& row) {
                                     return parse_number<double>(row.cells[column]).has_value();
                                   }) >
         std::ssize(rows);
}

/// Whether a few single words keep coming back, as the names of classes do.
bool holds_categories(const DelimitedTable& table, size_t column) {
  std::set<std::string_view> words;
  for (const TableRow& row : table.rows) {
    const std::string_view word = trimmed(row.cells[column]);
    if (word.find(' ') != std::string_view::npos) return false;
    words.insert(word);
  }
  return 2 * words.size() <= table.rows.size();
}

bool starts_with_header(const DelimitedTable& table) {
  for (size_t column = 0; column < table.width(); ++column) {
    const std::string name = lower_case(trimmed(table.rows[0].cells[column]));
    if (is_text_name(name) || is_label_name(name)) return true;
    if (!name.empty() && !parse_number<double>(name) &&
        mostly_numbers(std::span(table.rows).subspan(1), column)) {
      return true;
    }
  }
  return false;
}

struct TextColumns {
  std::vector<size_t> texts;
  std::optional<size_t> labels;
};

/// By their names, and failing that by what they hold.
TextColumns choose_text_columns(const DelimitedTable& table, const Warn& warn) {
  TextColumns columns{.labels = table.label_column()};
  std::vector<size_t> unnamed_texts;
  std::vector<size_t> unnamed_labels;
  for (size_t column = 0; column < table.width(); ++column) {
    const bool named = !table.names.empty();
    if (column == columns.labels || (named && is_index_name(table.names[column]))) continue;
    if (table.width() == 1 || (named && is_text_name(table.names[column]))) {
      columns.texts.push_back(column);
    } else if (!mostly_numbers(table.rows, column) && !holds_categories(table, column)) {
      unnamed_texts.push_back(column);
    } else if (!counts_rows(table, column)) {
      unnamed_labels.push_back(column);
    }
  }
  if (columns.texts.empty()) std::swap(columns.texts, unnamed_texts);
  if (columns.texts.empty() || columns.texts.size() > 2) {
    bad_input("it has {} columns of text; head one 'text', or a pair 'text1' and 'text2'",
              columns.texts.size());
  }
  for (const size_t column : unnamed_texts) {
    warn(fmt::format("{} is ignored; head a pair 'text1' and 'text2'", table.describe(column)));
  }
  if (columns.labels || unnamed_labels.empty()) return columns;
  if (unnamed_labels.size() > 1) {
    bad_input("{} or {} could be the labels; head one 'label'", table.describe(unnamed_labels[0]),
              table.describe(unnamed_labels[1]));
  }
  columns.labels = unnamed_labels[0];
  return columns;
}

TextSamples samples_of_table(DelimitedTable table, const Warn& warn) {
  if (starts_with_header(table)) table.take_header();
  const TextColumns columns = choose_text_columns(table, warn);
  TextSamples samples;
  if (columns.labels) samples.labels = labels_in(table, *columns.labels, warn);
  for (TableRow& row : table.rows) {
    TableRow& sample = samples.rows.emplace_back(TableRow{row.line});
    for (const size_t column : columns.texts) sample.cells.push_back(std::move(row.cells[column]));
  }
  return samples;
}

}  // namespace

TextSamples read_text_samples(const std::filesystem::path& path, const Warn& warn) {
  if (is_table_file(path)) {
    DelimitedTable table = read_table(path, warn);
    return with_context(path.string(), [&] { return samples_of_table(std::move(table), warn); });
  }
  const std::string text = read_text(path);
  TextSamples samples;
  int64_t number = 0;
  for (const std::string_view line : lines_of(text)) {
    ++number;
    if (!trimmed(line).empty()) samples.rows.push_back({number, {std::string(line)}});
  }
  if (samples.rows.empty()) bad_input("{} has no text", path.string());
  return samples;
}

}  // namespace bitfold
