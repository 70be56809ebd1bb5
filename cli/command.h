#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "base/thread_pool.h"
#include "parser.h"
#include "report/json.h"
#include "report/summary.h"
#include "report/wording.h"

namespace bitfold::cli {

/// What a command runs with.
struct Context {
  ThreadPool& pool;
  Progress progress;
  bool json;
  std::vector<std::string>& warnings;

  /// What to print for a command's result, which it may have written to a file.
  template <class Result>
  std::string report(const Result& result, const std::string& written = "") {
    if constexpr (requires { result.warnings; }) {
      warnings.insert(warnings.end(), result.warnings.begin(), result.warnings.end());
    }
    if (json) return json_of(result, warnings);
    return summary_of(result) +
           (written.empty() ? "" : fmt::format("Wrote {}\n", printable(written)));
  }
};

struct Command {
  Parser parser;
  /// Does the work, once the options are parsed, and gives what to print.
  std::function<std::string(Context&)> execute;
};

Command add_quantize(Parser& program);
Command add_eval(Parser& program);
Command add_run(Parser& program);
Command add_bench(Parser& program);
Command add_inspect(Parser& program);
Command add_train(Parser& program);
Command add_operators(Parser& program);

}  // namespace bitfold::cli
