#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace bitfold {

/// Text in aligned columns.
class Table {
 public:
  /// One letter a column: 'l' aligns it left, and 'r' right.
  explicit Table(std::string_view alignment) : alignment_(alignment) {}

  /// Cells may hold any bytes; they are made printable. Missing ones are empty.
  void add(std::vector<std::string> cells);
  /// A line for each row.
  std::string text(std::string_view indent = "") const;

 private:
  std::string alignment_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace bitfold
