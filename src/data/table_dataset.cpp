#include "data/table_dataset.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/array_dataset.h"
#include "data/batching.h"
#include "data/numbers.h"
#include "data/text.h"

namespace bitfold {
namespace {

/// With a decimal point or a decimal comma.
std::optional<double> number_in(std::string_view cell) {
  std::string text = lower_case(trimmed(cell));
  if (text == "true" || text == "false") return text == "true" ? 1 : 0;
  if (text.starts_with('+')) text.erase(0, 1);
  if (text.starts_with("\u2212")) text.replace(0, std::string_view("\u2212").size(), "-");
  std::ranges::replace(text, ',', '.');
  return parse_number<double>(text);
}

/// A header has words, or numbers the columns from 0 as pandas does.
bool is_header(const TableRow& row, const Warn& warn) {
  constexpr size_t kFewestNumbered = 3;
  size_t numbers = 0;
  bool numbered = true;
  for (const std::string& cell : row.cells) {
    if (is_label_name(lower_case(trimmed(cell)))) return true;
    if (number_in(cell)) numbered &= trimmed(cell) == std::to_string(numbers++);
  }
  if (numbers == 0 || (numbered && numbers > 1 && trimmed(row.cells[0]).empty())) return true;
  if (!numbered || numbers < kFewestNumbered) return false;
  warn(fmt::format("line {} counts from 0, and was taken for the header", row.line));
  return true;
}

/// How many columns an input takes; absent if it takes any number.
std::optional<int64_t> feature_count(const Port& input) {
  const std::optional<Dims>& dims = input.type.dims;
  if (!dims) return std::nullopt;
  const Dim count = dims->empty() ? 1 : product_of(std::span(*dims).subspan(1));
  return count.is_number() ? std::optional(count.value()) : std::nullopt;
}

/// Empty unless each input takes one column, and finds one of its name.
std::vector<size_t> columns_by_name(const DelimitedTable& table, std::span<const Port> inputs) {
  std::vector<size_t> columns;
  for (const Port& input : inputs) {
    if (feature_count(input) != 1) return {};
    if (const std::optional<size_t> column = table.column_named(lower_case(input.name))) {
      columns.push_back(*column);
    } else if (inputs.size() > 1 && !table.names.empty()) {
      bad_input("it has no column for input '{}', only '{}'; head each with its input's name",
                input.name, join(table.names, "', '"));
    }
  }
  return columns;
}

std::vector<size_t> columns_in_order(const DelimitedTable& table, std::span<const Port> inputs,
                                     std::optional<size_t> labels) {
  std::vector<size_t> columns(table.width());
  std::iota(columns.begin(), columns.end(), 0);
  if (labels) std::erase(columns, *labels);
  while (!columns.empty() && !table.names.empty() && is_index_name(table.names[columns[0]])) {
    columns.erase(columns.begin());
  }
  int64_t wanted = 0;
  for (const Port& input : inputs) {
    const std::optional<int64_t> count = feature_count(input);
    if (!count && inputs.size() > 1) bad_input("{}; give an .npz file", describe_input(input));
    wanted += count.value_or(std::ssize(columns));
  }
  if (std::ssize(columns) == wanted + 1 && counts_rows(table, columns[0])) {
    columns.erase(columns.begin());
  }
  if (std::ssize(columns) != wanted || wanted == 0) {
    bad_input(
        "it has {} columns of features, but {}; head the labels 'label' and an index 'index', and "
        "remove other columns",
        columns.size(),
        inputs.size() == 1 ? describe_input(inputs[0]) : fmt::format("the inputs take {}", wanted));
  }
  return columns;
}

/// Rejects a table in which a comma may as well group thousands as start decimals.
void check_decimal_commas(const DelimitedTable& table, std::span<const size_t> columns) {
  std::string comma;
  std::string point;
  bool decimal = table.separator == ';';
  for (const TableRow& row : table.rows) {
    for (const size_t column : columns) {
      const std::string_view cell = trimmed(row.cells[column]);
      const size_t mark = cell.find_first_of(".,");
      if (mark == std::string_view::npos || !number_in(cell)) continue;
      std::string& example = cell[mark] == ',' ? comma : point;
      if (example.empty()) example = fmt::format("'{}' on line {}", cell, row.line);
      decimal |= cell[mark] == ',' && (cell.size() - mark != 4 || cell.starts_with("0,"));
    }
  }
  if (comma.empty() || (decimal && point.empty())) return;
  bad_input("{} may have a decimal comma or grouped thousands{}; write it without the comma", comma,
            point.empty() ? "" : ", beside " + point);
}

StoredArray read_features(const DelimitedTable& table, std::span<const size_t> columns,
                          const Port& input) {
  std::vector<double> values;
  values.reserve(table.rows.size() * columns.size());
  for (const TableRow& row : table.rows) {
    for (const size_t column : columns) {
      values.push_back(number_in(row.cells[column]).value_or(NAN));
      if (std::isfinite(values.back())) continue;
      bad_input("line {}, {}: '{}' is not a finite number; {}", row.line, table.describe(column),
                row.cells[column].substr(0, 40),
                holds_floats(input.type.dtype) ? "write a plain number, or remove the row"
                                               : "if it is text, give --tokenizer");
    }
  }
  Dims dims = input.type.dims.value_or(Dims(2));
  dims.resize(std::max<size_t>(dims.size(), 1));
  dims[0] = std::ssize(table.rows);
  const Shape shape = shape_for(dims, std::ssize(values));
  const auto held = std::make_shared<Tensor>(Tensor::of(shape, values));
  return {.dtype = DType::kFloat64,
          .shape = shape,
          .bytes = Tensor::view(DType::kUint8, {held->bytes()}, held->data(), held)};
}

FittedArrays fit_table(DelimitedTable table, std::span<const Port> inputs, const Warn& warn) {
  if (is_header(table.rows[0], warn)) table.take_header();
  std::vector<size_t> columns = columns_by_name(table, inputs);
  std::optional<size_t> labels = table.label_column();
  if (labels && std::ranges::count(columns, *labels) > 0) labels.reset();
  if (columns.empty()) columns = columns_in_order(table, inputs, labels);
  check_decimal_commas(table, columns);

  FittedArrays fitted{.count = std::ssize(table.rows)};
  std::span<const size_t> left = columns;
  for (const Port& input : inputs) {
    const size_t count = feature_count(input).value_or(left.size());
    fitted.arrays.push_back(read_features(table, left.first(count), input));
    fitted.whole_feeds |= holds_feeds(fitted.arrays.back(), input);
    left = left.subspan(count);
  }
  if (labels) fitted.labels = labels_in(table, *labels, warn);
  return fitted;
}

}  // namespace

std::shared_ptr<const Dataset> open_table(const std::filesystem::path& path,
                                          std::span<const Port> inputs, const Warn& warn) {
  DelimitedTable table = read_table(path, warn);
  return with_context(path.string(), [&] {
    return open_fitted(path, fit_table(std::move(table), inputs, warn), inputs);
  });
}

}  // namespace bitfold
