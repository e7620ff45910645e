#include "tools/Common/CommandLine.h"

#include "lib/Support/Text.h"
#include "tools/Common/Terminal.h"

#include <csignal>
#include <iostream>
#include <set>

namespace dropforge {
namespace {

/// Splits at the last `=`, since ONNX names may hold any character.
std::pair<std::string, std::string> splitAssignment(const std::string &option,
                                                    const std::string &text) {
  size_t equals = text.rfind('=');
  if (equals == std::string::npos || equals == 0)
    throw CLI::ValidationError(option, "expected NAME=VALUE, but found '" + text + "'");
  return {text.substr(0, equals), text.substr(equals + 1)};
}

/// Breaks each flag's help into lines that fit beside it in 100 columns, which CLI11 does not do.
void wrapHelp(CLI::App &app) {
  constexpr size_t width = 70;
  for (CLI::Option *option : app.get_options()) {
    std::string help = option->get_description();
    for (size_t line = 0; help.size() - line > width;) {
      size_t space = help.rfind(' ', line + width);
      if (space == std::string::npos || space < line)
        break;
      help[space] = '\n';
      line = space + 1;
    }
    option->description(help);
  }
}

void refuseStrayArguments(const CLI::App &app) {
  std::vector<std::string> stray = app.remaining(), known;
  if (stray.empty())
    return;
  auto flag = std::ranges::find_if(stray, [](auto &word) { return word.starts_with('-'); });
  if (flag == stray.end())
    throw CLI::ValidationError("unexpected argument " + text::quote(stray.front()));
  for (const CLI::Option *option : app.get_options())
    for (const std::string &name : option->get_lnames())
      known.push_back("--" + name);
  std::string name = flag->substr(0, flag->find('='));
  throw CLI::ValidationError("unknown option " + text::quote(name) + text::suggest(name, known));
}

/// Parses the arguments, and reports an unknown flag before any other usage error. A mistyped flag
/// also leaves its value as a stray word, and may cause a required flag to be missing.
void parse(CLI::App &app, int argc, char **argv) {
  app.allow_extras();
  try {
    app.parse(argc, argv);
  } catch (const CLI::RequiredError &) {
    refuseStrayArguments(app);
    throw;
  }
  refuseStrayArguments(app);
}

} // namespace

CLI::Option *
addAssignments(CLI::App &app, const std::string &option, const std::string &help,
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
  return app.add_option_function<std::vector<std::string>>(option, assignAll, help)
      ->allow_extra_args(false);
}

void addSessionOptions(CLI::App &app, int &threads, std::optional<uint64_t> &seed) {
  app.add_option(
         "--threads", threads,
         "The number of threads. The default is the number of cores that the process may use.")
      ->type_name("N")
      ->check(CLI::Range(1, 4096).description(""));
  app.add_option_function<std::string>(
         "--seed", [&](auto &text) { seed = parseNumber<uint64_t>("--seed", text); },
         "The seed of all random numbers. The default comes from the operating system.")
      ->type_name("N");
}

void refuseChoice(const std::string &option, const std::string &found,
                  const std::vector<std::string> &choices) {
  throw CLI::ValidationError(option, "expected " + CLI::detail::join(choices, "|") +
                                         ", but found " + text::quote(found) +
                                         text::suggest(found, choices));
}

std::string describe(const std::exception &error) {
  return dynamic_cast<const std::bad_alloc *>(&error) ? "out of memory" : error.what();
}

int runCommand(const char *name, int argc, char **argv,
               const std::function<std::function<void()>(CLI::App &)> &declare) {
  // With these signals ignored, a closed pipe or a file-size limit is an ordinary write error.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    CLI::App app("", name);
    app.set_version_flag("--version", name + std::string(" " DROPFORGE_VERSION));
    std::function<void()> run = declare(app);
    wrapHelp(app);
    try {
      parse(app, argc, argv);
      run();
    } catch (const CLI::Success &request) {
      app.exit(request);
    }
    if (!std::cout.flush() || std::fflush(stdout) != 0)
      throw std::runtime_error("cannot write to standard output");
    return 0;
  } catch (const CLI::ParseError &error) {
    printError(name, error.what() + std::string("\nRun '") + name + " --help' for the options.");
    return 2;
  } catch (const ReportedElsewhere &) {
    return 1;
  } catch (const std::exception &error) {
    printError(name, describe(error));
  }
  return 1;
}

} // namespace dropforge
