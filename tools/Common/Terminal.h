// What the commands show only to a person: colour, and a line that is rewritten in place.

#ifndef DROPFORGE_TOOLS_COMMON_TERMINAL_H
#define DROPFORGE_TOOLS_COMMON_TERMINAL_H

#include <cstdio>
#include <string>

namespace dropforge {

bool isTerminal(FILE *stream);

/// These write "command: error: text" to standard error. NO_COLOR turns their colour off.
void printError(const std::string &command, const std::string &text);
void printWarning(const std::string &command, const std::string &text);
void printNote(const std::string &command, const std::string &text);

/// The last line of a terminal.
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
