#include "tools/Common/Terminal.h"

#include "lib/Support/Text.h"

#include <sstream>
#include <utility>

#include <sys/ioctl.h>
#include <unistd.h>

namespace dropforge {

static std::string_view getVariable(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

bool isTerminal(FILE *stream) { return isatty(fileno(stream)) && getVariable("TERM") != "dumb"; }

static void printMessage(const std::string &command, std::string label, const char *colour,
                         const std::string &message) {
  if (isTerminal(stderr) && getVariable("NO_COLOR").empty())
    label = colour + label + "\x1b[0m";
  std::string whole = command + ": " + label + " ";
  std::istringstream lines(message);
  for (std::string line; std::getline(lines, line);)
    whole += text::printable(line) + '\n';
  std::fputs(whole.c_str(), stderr);
}

void printError(const std::string &command, const std::string &text) {
  printMessage(command, "error:", "\x1b[1;31m", text);
}

void printWarning(const std::string &command, const std::string &text) {
  printMessage(command, "warning:", "\x1b[1;35m", text);
}

void printNote(const std::string &command, const std::string &text) {
  printMessage(command, "note:", "\x1b[1;36m", text);
}

void printRemark(const std::string &command, const std::string &text) {
  printMessage(command, "remark:", "\x1b[1;34m", text);
}

void StatusLine::show(std::string line) {
  // Cut the line to the window's width, since one that wrapped could not be erased.
  if (winsize window = {}; ioctl(fileno(stream), TIOCGWINSZ, &window) == 0 && window.ws_col > 0)
    line.resize(std::min<size_t>(line.size(), window.ws_col - 1));
  std::fprintf(stream, "\r%s\x1b[K", line.c_str());
  std::fflush(stream);
  isShown = true;
}

void StatusLine::erase() {
  if (std::exchange(isShown, false))
    std::fputs("\r\x1b[K", stream);
  std::fflush(stream);
}

} // namespace dropforge
