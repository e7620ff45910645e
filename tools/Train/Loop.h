// The epochs of a training run.

#ifndef DROPFORGE_TOOLS_TRAIN_LOOP_H
#define DROPFORGE_TOOLS_TRAIN_LOOP_H

#include "tools/Train/Batching.h"
#include "tools/Train/MetricsFile.h"
#include "tools/Train/OutputFiles.h"
#include "tools/Train/Plan.h"
#include "tools/Train/Progress.h"

namespace dropforge {

/// Each rank runs the same one.
class Loop {
public:
  Loop(const DfModule *module, DfTrainer *trainer, const Ranks &ranks, Plan plan, Dataset &data,
       Dataset *validation, Outputs outputs);

  /// Throws if the loss is not finite, and after it has saved a checkpoint for SIGINT or SIGTERM.
  void run();

private:
  void checkReduction() const;
  void checkData();
  void announce();
  void runEpoch();
  double countTerms(Examples part);
  /// Returns the mean loss, or nothing if all labels are ignored, which leaves nothing to learn.
  std::optional<double> takeStep(Examples examples);
  std::string validate(MetricsFile::Row &row);
  void save();
  void reportTraffic();

  const DfModule *module;
  DfTrainer *trainer;
  const Ranks &ranks;
  Plan plan;
  Batching batching;
  Dataset &data, *validation;
  Outputs outputs;
  std::optional<uint64_t> savedStep;
  std::optional<std::vector<size_t>> lastPart;
  MetricsFile metrics;
  Progress progress;
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};

} // namespace dropforge

#endif
