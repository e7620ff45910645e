#include "tools/Train/Progress.h"

#include <array>
#include <cstdio>
#include <utility>

#include <sys/ioctl.h>
#include <unistd.h>

namespace dropforge {

using namespace std::chrono_literals;

std::string formatNumber(const char *format, double number) {
  std::array<char, 64> text = {};
  std::snprintf(text.data(), text.size(), format, number);
  return text.data();
}

Progress::Progress() {
  const char *terminal = std::getenv("TERM");
  isTerminal = isatty(STDOUT_FILENO) && !(terminal && terminal == std::string_view("dumb"));
}

void Progress::beginEpoch(std::string name, size_t examplesDone, size_t examples) {
  epoch = std::move(name);
  firstExample = examplesDone;
  exampleCount = examples;
  start = Clock::now();
  shown = isTerminal ? Clock::time_point() : start;
}

void Progress::update(size_t examplesDone, double meanLoss) {
  constexpr size_t barWidth = 24;
  if (Clock::now() - shown < (isTerminal ? 100ms : 10s))
    return;
  shown = Clock::now();
  double rate = double(examplesDone - firstExample) / getSeconds();
  std::string status = std::to_string(100 * examplesDone / exampleCount) + "%, loss " +
                       formatNumber("%.4g", meanLoss) + formatNumber(", %.0f examples/s", rate) +
                       formatNumber(", %.0f s left", double(exampleCount - examplesDone) / rate);
  if (!isTerminal)
    return print(epoch + ": " + status);

  size_t filled = barWidth * examplesDone / exampleCount;
  std::string line =
      epoch + " [" + std::string(filled, '#') + std::string(barWidth - filled, '.') + "] " + status;
  // A line that wrapped could not be erased.
  if (winsize window = {}; ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0)
    line.resize(std::min<size_t>(line.size(), window.ws_col - 1));
  std::printf("\r%s\x1b[K", line.c_str());
  std::fflush(stdout);
  showsBar = true;
}

void Progress::erase() {
  if (std::exchange(showsBar, false))
    std::printf("\r\x1b[K");
  std::fflush(stdout);
}

void Progress::print(const std::string &line) {
  erase();
  std::printf("%s\n", line.c_str());
  std::fflush(stdout);
}

void Progress::endEpoch(double meanLoss, const std::string &validation) {
  print(epoch + ": loss " + formatNumber("%.4g", meanLoss) + validation +
        formatNumber(", %.1f s", getSeconds()));
}

} // namespace dropforge
