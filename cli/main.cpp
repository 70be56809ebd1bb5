#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <new>
#include <system_error>

#include "base/cluster.h"
#include "command.h"
#include "launch/launch.h"
#include "report/progress_bar.h"

namespace bitfold::cli {
namespace {

constexpr const char* kProgramExamples = R"(Examples:
  bitfold quantize model.onnx --data samples.npz -o int8.onnx
  bitfold eval int8.onnx --data test.npz --against model.onnx
  bitfold bench int8.onnx
  bitfold quantize --help

Exit codes: 0 done, 2 bad usage or input, 3 over the budget, 1 any other failure.
BITFOLD_ISA forces a kernel set, such as scalar or avx2.)";

/// Rejects a bad BITFOLD_ISA before any work. Float results differ between kernel sets, so the
/// processes of a cluster would drift apart unless they have the same.
void check_kernel_set() {
  const std::string_view own = default_kernel_set().name;
  std::array<char, 32> leaders{};
  own.copy(leaders.data(), leaders.size() - 1);
  cluster().broadcast(std::as_writable_bytes(std::span(leaders)));
  if (own != leaders.data()) {
    bad_input("its kernel set is {}, but rank 0 has {}; set BITFOLD_ISA to one that all have", own,
              leaders.data());
  }
}

/// Gives what to print on stdout.
std::string run_command_line(int argc, const char* const* argv, bool json, const Launch& launch,
                             std::vector<std::string>& warnings) {
  Parser program("Quantizes neural networks within an accuracy budget, and runs them in integers.",
                 kProgramExamples);
  const std::vector<Command> commands{
      add_quantize(program), add_eval(program),  add_run(program),      add_bench(program),
      add_inspect(program),  add_train(program), add_operators(program)};
  int threads = launch.default_threads();
  const auto add_common_options = [&](Parser parser) {
    parser.add_number({"--threads", "N", "Default: every core available"}, 1, 1024, threads);
    parser.add({"--json", "", "Print one JSON object, also on failure"}, [](auto&) {});
  };
  add_common_options(program);
  for (const Command& command : commands) add_common_options(command.parser);
  if (std::optional<std::string> text = program.parse(argc, argv)) return *text;

  check_kernel_set();
  ThreadPool pool(threads);
  ProgressBar bar(stderr, isatty(STDERR_FILENO) != 0);
  const auto progress = [&](std::string_view stage, int64_t done, int64_t total) {
    if (cluster().leads()) bar.update(stage, done, total);
  };
  Context context{pool, progress, json, warnings};
  const auto is_chosen = [](const Command& command) { return command.parser.chosen(); };
  return std::find_if(commands.begin(), commands.end(), is_chosen)->execute(context);
}

void print_message(std::string_view kind, std::string_view message) {
  std::fputs(fmt::format("{}: {}\n", kind, printable(message)).c_str(), stderr);
}

/// A reader that has gone away, as `head` does, is no failure.
bool print_output(const std::string& text) {
  if ((std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0) || errno == EPIPE)
    return true;
  print_message("error",
                "cannot write to standard output: " + std::generic_category().message(errno));
  return false;
}

int run_program(int argc, const char* const* argv) {
  // Known before parsing, so that a usage error is JSON too.
  const bool json = std::find(argv, argv + argc, std::string_view("--json")) != argv + argc;
  std::vector<std::string> warnings;
  const std::unique_ptr<Launch> launch = join_launch(warnings);
  std::string output;
  std::optional<Error> error;
  try {
    output = run_command_line(argc, argv, json, *launch, warnings);
  } catch (const Error& caught) {
    error = caught;
  } catch (const std::bad_alloc&) {
    error = Error(ErrorKind::kFailure, "out of memory");
  } catch (const std::exception& caught) {
    error = Error(ErrorKind::kFailure, caught.what());
  }
  error = launch->conclude(error);
  if (!cluster().leads()) return error ? static_cast<int>(error->kind()) : 0;
  if (error) output = json ? json_of(*error, warnings) : "";

  const bool printed = print_output(output);
  for (const std::string& warning : warnings) print_message("warning", warning);
  if (!error) return printed ? 0 : static_cast<int>(ErrorKind::kFailure);
  print_message("error", error->what());
  return static_cast<int>(error->kind());
}

}  // namespace
}  // namespace bitfold::cli

int main(int argc, char** argv) {
  // A closed pipe or a limit on file size then fails the write, which can clean up after itself.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return bitfold::cli::run_program(argc, argv);
}
