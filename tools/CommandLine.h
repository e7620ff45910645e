// What the commands share: exit statuses, and options of the form NAME=VALUE.

#ifndef DROPFORGE_TOOLS_COMMANDLINE_H
#define DROPFORGE_TOOLS_COMMANDLINE_H

#include "lib/Support/Numbers.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <csignal>
#include <iostream>
#include <set>

namespace dropforge {

/// Splits at the last `=`, since ONNX names may hold any character.
inline std::pair<std::string, std::string> splitAssignment(const std::string &option,
                                                           const std::string &text) {
  size_t equals = text.rfind('=');
  if (equals == std::string::npos || equals == 0)
    throw CLI::ValidationError(option, "expected NAME=VALUE, but found '" + text + "'");
  return {text.substr(0, equals), text.substr(equals + 1)};
}

/// Accepts decimal digits alone, where the library would also take signs and other bases.
template <typename Integer>
Integer parseNumber(const std::string &option, const std::string &text) {
  std::optional<Integer> number = fromText<Integer>(text);
  if (!number || text.starts_with('-'))
    throw CLI::ValidationError(option, "expected a number from 0 to " +
                                           std::to_string(std::numeric_limits<Integer>::max()) +
                                           ", but found '" + text + "'");
  return *number;
}

/// Adds a repeatable option, and calls `assign` with the name and the value of each use.
inline void
addAssignments(CLI::App &app, const std::string &option, const std::string &form,
               const std::string &help,
               const std::function<void(const std::string &, const std::string &)> &assign) {
  auto assignAll = [=](const std::vector<std::string> &texts) {
    std::set<std::string> names;
    for (const std::string &text : texts) {
      auto [name, value] = splitAssignment(option, text);
      if (!names.insert(name).second)
        throw CLI::ValidationError(option, "'" + name + "' is given twice");
      assign(name, value);
    }
  };
  app.add_option_function<std::vector<std::string>>(option, assignAll, help)
      ->type_name(form)
      ->allow_extra_args(false);
}

/// Adds an option whose values are the names in `choices`.
template <typename Value>
void addChoice(CLI::App &app, const std::string &option, Value &value,
               const std::vector<std::pair<std::string, Value>> &choices, const std::string &help) {
  std::string names;
  for (const auto &[name, _] : choices)
    names += (names.empty() ? "" : "|") + name;
  auto choose = [=, &value](const std::string &text) {
    auto found = std::ranges::find(choices, text, &std::pair<std::string, Value>::first);
    if (found == choices.end())
      throw CLI::ValidationError(option, "expected " + names + ", but found '" + text + "'");
    value = found->second;
  };
  app.add_option_function<std::string>(option, choose, help)->type_name(names);
}

/// Runs a `Command`, whose constructor declares its options. Returns 0 for success, 1 for a
/// refusal, and 2 for wrong usage.
template <typename Command>
int runCommand(const char *name, int argc, char **argv) {
  // A closed pipe or a file-size limit is then an error like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    CLI::App app("", name);
    app.set_version_flag("--version", DROPFORGE_VERSION);
    Command command(app);
    try {
      app.parse(argc, argv);
      command.run();
    } catch (const CLI::ParseError &error) {
      return app.exit(error) == 0 ? 0 : 2;
    }
    if (!std::cout.flush())
      throw std::runtime_error("cannot write to standard output");
    return 0;
  } catch (const std::bad_alloc &) {
    std::cerr << name << ": error: out of memory\n";
  } catch (const std::exception &error) {
    std::cerr << name << ": error: " << error.what() << '\n';
  }
  return 1;
}

} // namespace dropforge

#endif
