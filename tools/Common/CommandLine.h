// What all commands share on top of CLI11: kinds of flags, usage errors and exit statuses.

#ifndef DROPFORGE_TOOLS_COMMON_COMMANDLINE_H
#define DROPFORGE_TOOLS_COMMON_COMMANDLINE_H

#include "lib/Support/Numbers.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

namespace dropforge {

/// Parses the value of `option` as decimal digits. CLI11 would also take signs and other bases.
template <typename Integer>
Integer parseNumber(const std::string &option, const std::string &text) {
  std::optional<Integer> number = fromText<Integer>(text);
  if (!number || text.starts_with('-'))
    throw CLI::ValidationError(option, "expected a number from 0 to " +
                                           std::to_string(std::numeric_limits<Integer>::max()) +
                                           ", but found '" + text + "'");
  return *number;
}

inline double parseReal(const std::string &option, const std::string &text) {
  std::optional<double> number = fromText<double>(text);
  if (!number)
    throw CLI::ValidationError(option, "expected a number, but found '" + text + "'");
  return *number;
}

/// Adds a repeatable flag that takes NAME=VALUE, and calls `assign` for each use of it.
CLI::Option *
addAssignments(CLI::App &app, const std::string &option, const std::string &help,
               const std::function<void(const std::string &, const std::string &)> &assign);

/// Adds `--threads` and `--seed`.
void addSessionOptions(CLI::App &app, int &threads, std::optional<uint64_t> &seed);

/// Throws the usage error for a value that is none of the `choices`.
[[noreturn]] void refuseChoice(const std::string &option, const std::string &found,
                               const std::vector<std::string> &choices);

/// Adds an option whose values are the names in `choices`.
template <typename Value>
void addChoice(CLI::App &app, const std::string &option, Value &value,
               const std::vector<std::pair<std::string, Value>> &choices, const std::string &help) {
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto &[name, _] : choices)
    names.push_back(name);
  auto choose = [=, &value](const std::string &text) {
    auto found = std::ranges::find(choices, text, &std::pair<std::string, Value>::first);
    if (found == choices.end())
      refuseChoice(option, text, names);
    value = found->second;
  };
  app.add_option_function<std::string>(option, choose, help)
      ->type_name(CLI::detail::join(names, "|"));
}

/// Fails a command without a message, because another rank prints the reason.
struct ReportedElsewhere : std::exception {};

/// The message that a user gets for an exception.
std::string describe(const std::exception &error);

/// The body of a command's `main`. `declare` adds the flags, and returns what to run once they are
/// parsed. The result is the exit status: 0 for success, 1 for a failure, and 2 for wrong usage.
int runCommand(const char *name, int argc, char **argv,
               const std::function<std::function<void()>(CLI::App &)> &declare);

/// Runs a `Command`, whose constructor adds its flags and whose `run` does its work.
template <typename Command>
int runCommand(const char *name, int argc, char **argv) {
  return runCommand(name, argc, argv, [](CLI::App &app) {
    return [command = std::make_shared<Command>(app)] { command->run(); };
  });
}

} // namespace dropforge

#endif
