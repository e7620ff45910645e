// The epochs of a training run.

#ifndef DROPFORGE_TOOLS_TRAIN_LOOP_H
#define DROPFORGE_TOOLS_TRAIN_LOOP_H

#include "tools/Train/Dataset.h"
#include "tools/Train/MetricsFile.h"
#include "tools/Train/Plan.h"
#include "tools/Train/Progress.h"

namespace dropforge {

struct Outputs {
  std::string checkpoint, metrics;
  /// Beside the end of each epoch. 0 for never.
  uint64_t stepsPerCheckpoint = 0;
};

class Loop {
public:
  Loop(const DfModule *module, DfTrainer *trainer, Plan plan, Dataset &data, Dataset *validation,
       Outputs outputs);

  /// Throws if the loss is not finite, and after it has saved a checkpoint for SIGINT or SIGTERM.
  void run();

private:
  /// Less a last short batch, if the model cannot take one.
  size_t countUsable(const Dataset &dataset) const;
  void announce();
  void runEpoch();
  /// Returns the mean loss, or nothing if all labels are ignored, which leaves nothing to learn.
  std::optional<double> takeStep(std::span<const size_t> examples);
  std::string validate(MetricsFile::Row &row);
  void save();
  void stopIfInterrupted();

  const DfModule *module;
  DfTrainer *trainer;
  Plan plan;
  Dataset &data, *validation;
  Outputs outputs;
  bool hasFixedBatch = false;
  std::optional<uint64_t> savedStep;
  std::span<const DfTensor> lastBatch;
  MetricsFile metrics;
  Progress progress;
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};

} // namespace dropforge

#endif
