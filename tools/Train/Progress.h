// How far a training run has come: a bar on a terminal, and plain lines elsewhere.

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
  /// Shows it now and then.
  void update(size_t examplesDone, double meanLoss);
  /// Prints a line that stays.
  void print(const std::string &line);
  /// Such as "epoch 2/3: loss 0.3012, 41.2 s".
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

/// As `printf` would write it.
std::string formatNumber(const char *format, double number);

} // namespace dropforge

#endif
