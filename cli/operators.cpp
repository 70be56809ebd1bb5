#include <fmt/format.h>

#include <map>

#include "command.h"
#include "ops/registry.h"

namespace bitfold::cli {
namespace {

constexpr const char* kOperatorsExamples = R"(Example:
  bitfold operators

It prints the table of docs/operators.md.)";

/// The runtime's own operators, which no model may ask for, are left out.
std::string execute_operators(const Context& context) {
  std::vector<std::string_view> all;
  std::map<std::string, std::vector<std::string_view>> rows;
  for (const Operator& op : all_operators()) {
    if (op.name.starts_with("bitfold.")) continue;
    all.push_back(op.name);
    const size_t dot = op.name.rfind('.');
    const bool is_standard = dot == std::string_view::npos;
    const char* how = op.bind != nullptr || op.evaluate != nullptr ? "directly" : "rewritten";
    rows[fmt::format("`{}` | {}", is_standard ? "ai.onnx" : op.name.substr(0, dot), how)].push_back(
        op.name.substr(is_standard ? 0 : dot + 1));
  }
  if (context.json) return fmt::format("{{\"operators\": [\"{}\"]}}\n", fmt::join(all, "\", \""));
  std::string table = "| Domain | Run | Operators |\n| --- | --- | --- |\n";
  for (const auto& [kind, names] : rows) {
    table += fmt::format("| {} | {} |\n", kind, fmt::join(names, ", "));
  }
  return table;
}

}  // namespace

Command add_operators(Parser& program) {
  return {program.add_command("operators", "List the operators that a model may use",
                              kOperatorsExamples),
          execute_operators};
}

}  // namespace bitfold::cli
