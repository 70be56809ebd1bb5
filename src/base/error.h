#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace bitfold {

/// Why an operation failed. The values are the command line's exit codes.
enum class ErrorKind { kFailure = 1, kBadInput = 2, kOverBudget = 3 };

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

  void add_context(std::string_view context) {
    std::runtime_error::operator=(std::runtime_error(fmt::format("{}: {}", context, what())));
  }

 private:
  ErrorKind kind_;
};

/// Rejects what the user gave. The message names the file, node or value, and the remedy.
template <class... Args>
[[noreturn]] void bad_input(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorKind::kBadInput, fmt::format(format, std::forward<Args>(args)...));
}

/// Reports a failure that is not the input's fault.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorKind::kFailure, fmt::format(format, std::forward<Args>(args)...));
}

/// Calls `action`, and puts `context: ` before the message of any Error that it throws.
template <class Action>
decltype(auto) with_context(std::string_view context, Action&& action) {
  try {
    return std::forward<Action>(action)();
  } catch (Error& error) {
    error.add_context(context);
    throw;
  }
}

}  // namespace bitfold
