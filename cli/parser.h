// The few kinds of option that commands have. CLI11 is slow to compile, so only parser.cpp sees it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "data/text.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace bitfold::cli {

struct Option {
  /// As in "-o,--output", or "MODEL" for a positional one.
  std::string names;
  /// What the help calls its value; empty for a flag.
  std::string value;
  std::string help;
  bool required = false;
  bool repeatable = false;
  /// If not empty, the value may be left out and is then this.
  std::string implied;
};

/// The options of the program, or of one of its commands.
class Parser {
 public:
  /// Takes an option's value, or rejects it with bad_input().
  using Handler = std::function<void(const std::string& value)>;

  Parser(const std::string& description, const std::string& examples);

  Parser add_command(const std::string& name, const std::string& description,
                     const std::string& examples);
  /// The same parser, whose options go under this heading in the help; with none they are hidden.
  Parser group(const std::string& heading) const;

  void add(const Option& option, Handler handler);
  void add_path(const Option& option, std::string& target);

  template <class Number, class Target>
  void add_number(const Option& option, Number low, Number high, Target& target) {
    add(option, [=, &target](const std::string& value) {
      const std::optional<Number> number = parse_number<Number>(value);
      if (!number || !(*number >= low && *number <= high)) {
        bad_input("{} {}: give a {}number from {} to {}", option.names, value,
                  std::is_integral_v<Number> ? "whole " : "", low, high);
      }
      target = *number;
    });
  }

  /// `later` are values that are meaningful, but that this version cannot do.
  void add_choice(const std::string& name, const std::string& help,
                  const std::vector<std::string>& choices, const std::vector<std::string>& later,
                  const std::function<void(size_t)>& choose);

  /// An option whose choices stand in the order of an enum's values.
  template <class Enum, class Field>
  void add_enum(const std::string& name, const std::string& help,
                const std::vector<std::string>& choices, Field& field,
                const std::vector<std::string>& later = {}) {
    add_choice(name, help, choices, later,
               [&field](size_t index) { field = static_cast<Enum>(index); });
  }

  /// Calls the handlers. Gives the text to print instead of running, after --help or --version.
  std::optional<std::string> parse(int argc, const char* const* argv);
  /// Whether the command line named this command.
  bool chosen() const;

 private:
  explicit Parser(std::shared_ptr<CLI::App> app) : app_(std::move(app)) {}

  std::shared_ptr<CLI::App> app_;
  std::string heading_ = "Options";
};

}  // namespace bitfold::cli
