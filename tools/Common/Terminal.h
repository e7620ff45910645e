// Messages on standard error, and what only a terminal gets: colour, and a status line.

#ifndef DROPFORGE_TOOLS_COMMON_TERMINAL_H
#define DROPFORGE_TOOLS_COMMON_TERMINAL_H

#include <cstdio>
#include <string>

namespace dropforge {

/// Whether `stream` is a terminal that understands escape sequences.
bool isTerminal(FILE *stream);

// Each writes a line such as "command: error: text" to standard error. The label is in colour on a
// terminal, unless NO_COLOR is set.
void printError(const std::string &command, const std::string &text);
void printWarning(const std::string &command, const std::string &text);
void printNote(const std::string &command, const std::string &text);
void printRemark(const std::string &command, const std::string &text);

/// The last line of a terminal, which is rewritten in place to show progress.
class StatusLine {
public:
  explicit StatusLine(FILE *stream) : stream(stream) {}
  ~StatusLine() { erase(); }

  void show(std::string line);
  void erase();

private:
  FILE *stream;
  bool isShown = false;
};

} // namespace dropforge

#endif
