#include "tools/Train/Progress.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace dropforge {

using namespace std::chrono_literals;

std::string formatNumber(const char *format, double number) {
  std::array<char, 64> text = {};
  std::snprintf(text.data(), text.size(), format, number);
  return text.data();
}

/// There is no bar under mpirun, which gives each rank a terminal even if its own output is a file.
Progress::Progress(bool isSilent)
    : isSilent(isSilent),
      showsBar(!isSilent && isTerminal(stdout) && !std::getenv("OMPI_COMM_WORLD_SIZE")) {}

void Progress::beginEpoch(std::string name, size_t examplesDone, size_t examples) {
  epoch = std::move(name);
  firstExample = examplesDone;
  exampleCount = examples;
  start = Clock::now();
  shown = showsBar ? Clock::time_point() : start;
}

void Progress::update(size_t examplesDone, double meanLoss) {
  constexpr size_t barWidth = 24;
  if (Clock::now() - shown < (showsBar ? 100ms : 10s))
    return;
  shown = Clock::now();
  double speed = double(examplesDone - firstExample) / getSeconds();
  std::string status = std::to_string(100 * examplesDone / exampleCount) + "%, loss " +
                       formatNumber("%.4g", meanLoss) + formatNumber(", %.0f examples/s", speed) +
                       formatNumber(", %.0f s left", double(exampleCount - examplesDone) / speed);
  if (!showsBar)
    return print(epoch + ": " + status);

  size_t filled = barWidth * examplesDone / exampleCount;
  bar.show(epoch + " [" + std::string(filled, '#') + std::string(barWidth - filled, '.') + "] " +
           status);
}

void Progress::print(const std::string &line) {
  if (isSilent)
    return;
  bar.erase();
  std::printf("%s\n", line.c_str());
  std::fflush(stdout);
}

void Progress::endEpoch(double meanLoss, const std::string &validation) {
  print(epoch + ": loss " + formatNumber("%.4g", meanLoss) + validation +
        formatNumber(", %.1f s", getSeconds()));
}

} // namespace dropforge
