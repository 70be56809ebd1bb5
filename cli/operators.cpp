#include <fmt/format.h>

#include <map>
#include <set>

#include "command.h"
#include "graph/inner_form.h"
#include "ops/registry.h"

namespace bitfold::cli {
namespace {

constexpr const char* kOperatorsExamples = R"(Example:
  bitfold operators

It prints the table of docs/operators.md.)";

/// Without Bitfold's own, and with the control flow that the reader takes apart.
std::set<std::string_view> model_operators() {
  std::set<std::string_view> names{"If", "Loop", "Scan"};
  for (const Operator& op : all_operators()) {
    if (op.name.find("bitfold.") == std::string_view::npos && !op.name.starts_with(kInnerDomain)) {
      names.insert(op.name);
    }
  }
  return names;
}

std::string execute_operators(const Context& context) {
  const std::set<std::string_view> all = model_operators();
  if (context.json) return fmt::format("{{\"operators\": [\"{}\"]}}\n", fmt::join(all, "\", \""));
  std::map<std::string_view, std::vector<std::string_view>> domains;
  for (const std::string_view name : all) {
    const size_t dot = name.rfind('.');
    if (dot == std::string_view::npos) {
      domains["ai.onnx"].push_back(name);
    } else {
      domains[name.substr(0, dot)].push_back(name.substr(dot + 1));
    }
  }
  std::string table = "| Domain | Operators |\n| --- | --- |\n";
  for (const auto& [domain, names] : domains) {
    table += fmt::format("| `{}` | {} |\n", domain, fmt::join(names, ", "));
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
