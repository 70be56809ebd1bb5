#include "parser.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

namespace bitfold::cli {

Parser::Parser(const std::string& description, const std::string& examples)
    : app_(std::make_shared<CLI::App>(description, "bitfold")) {
  app_->footer(examples);
  app_->set_help_flag("-h,--help", "Show this help");
  app_->set_version_flag("--version", "bitfold " BITFOLD_VERSION, "Show the version");
  app_->require_subcommand(0, 1);
  // What is left over gets a message of our own.
  app_->allow_extras();
  app_->group("Commands");
  app_->get_formatter()->label("SUBCOMMAND", "COMMAND");
  app_->get_formatter()->column_width(30);
}

Parser Parser::add_command(const std::string& name, const std::string& description,
                           const std::string& examples) {
  CLI::App* command = app_->add_subcommand(name, description)->footer(examples);
  return Parser(std::shared_ptr<CLI::App>(app_, command));
}

Parser Parser::group(const std::string& heading) const {
  Parser parser(app_);
  parser.heading_ = heading;
  return parser;
}

void Parser::add(const Option& option, Handler handler) {
  const auto handle = [option, handler = std::move(handler)](const CLI::results_t& values) {
    for (const std::string& value : values) handler(value.empty() ? option.implied : value);
    return true;
  };
  const bool positional = !option.names.starts_with('-');
  if (option.value.empty() && !positional) {
    app_->add_flag_callback(
            option.names, [handle] { handle({""}); }, option.help)
        ->group(heading_);
    return;
  }
  CLI::Option* added = app_->add_option(option.names, handle, option.help);
  added->group(heading_)->required(option.required)->option_text(positional ? " " : option.value);
  if (option.repeatable) added->take_all();
  if (!option.implied.empty()) added->expected(0, 1);
}

void Parser::add_path(const Option& option, std::string& target) {
  add(option, [&target, names = option.names](const std::string& value) {
    if (value.empty()) bad_input("{} is empty; give a path", names);
    target = value;
  });
}

void Parser::add_choice(const std::string& name, const std::string& help,
                        const std::vector<std::string>& choices,
                        const std::vector<std::string>& later,
                        const std::function<void(size_t)>& choose) {
  add({name, join(choices, "|"), help}, [=](const std::string& value) {
    const auto found = std::find(choices.begin(), choices.end(), value);
    if (found != choices.end()) return choose(found - choices.begin());
    const bool meaningful = std::find(later.begin(), later.end(), value) != later.end();
    bad_input("{} {} is {}; {} {}", name, value, meaningful ? "not in this version" : "not valid",
              choices.size() == 1 ? "use" : "choose from", join(choices, ", "));
  });
}

std::optional<std::string> Parser::parse(int argc, const char* const* argv) {
  std::string complaint;
  try {
    app_->parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return app_->help();
  } catch (const CLI::CallForVersion&) {
    return app_->version() + '\n';
  } catch (const CLI::ParseError& error) {
    complaint = error.what();
  }
  const std::vector<CLI::App*> commands = app_->get_subcommands();
  // A misspelt option is the cause of what is then missing.
  std::vector<std::string> extras = app_->remaining(true);
  std::erase(extras, "--");
  if (!extras.empty()) {
    std::string_view kind = commands.empty() ? "unknown command" : "unexpected argument";
    if (extras[0].starts_with('-')) kind = "unknown option";
    complaint = fmt::format("{} '{}'", kind, extras[0]);
  }
  if (commands.empty()) {
    std::vector<std::string> names;
    for (const CLI::App* command : app_->get_subcommands({})) names.push_back(command->get_name());
    bad_input("{}; the commands are {}; see 'bitfold --help'",
              complaint.empty() ? "no command given" : complaint, join(names, ", "));
  }
  if (!complaint.empty())
    bad_input("{}; see 'bitfold {} --help'", complaint, commands[0]->get_name());
  return std::nullopt;
}

bool Parser::chosen() const {
  return app_->parsed();
}

}  // namespace bitfold::cli
