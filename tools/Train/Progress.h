// Shows a training run's progress: a bar on a terminal, and plain lines elsewhere.

#ifndef DROPFORGE_TOOLS_TRAIN_PROGRESS_H
#define DROPFORGE_TOOLS_TRAIN_PROGRESS_H

#include "tools/Common/Terminal.h"

#include <chrono>
#include <string>

namespace dropforge {

class Progress {
public:
  explicit Progress(bool isSilent);

  void beginEpoch(std::string name, size_t examplesDone, size_t examples);
  /// Shows the progress, unless it was shown only a moment ago.
  void update(size_t examplesDone, double meanLoss);
  /// Prints a permanent line, above the bar.
  void print(const std::string &line);
  /// Prints a line such as "epoch 2/3: loss 0.3012, 41.2 s".
  void endEpoch(double meanLoss, const std::string &validation);

private:
  using Clock = std::chrono::steady_clock;

  double getSeconds() const { return std::chrono::duration<double>(Clock::now() - start).count(); }

  bool isSilent, showsBar;
  StatusLine bar{stdout};
  std::string epoch;
  size_t firstExample = 0, exampleCount = 0;
  Clock::time_point start, shown;
};

/// Formats one number as `printf` would.
std::string formatNumber(const char *format, double number);

} // namespace dropforge

#endif
