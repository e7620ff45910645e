// The training loop: epochs, steps, validation and checkpoints.

#ifndef DROPFORGE_TOOLS_TRAIN_LOOP_H
#define DROPFORGE_TOOLS_TRAIN_LOOP_H

#include "lib/Support/LossWeighting.h"
#include "tools/Train/Batching.h"
#include "tools/Train/Groups.h"
#include "tools/Train/MetricsFile.h"
#include "tools/Train/OutputFiles.h"
#include "tools/Train/Plan.h"
#include "tools/Train/Progress.h"

namespace dropforge {

/// Every rank runs the same loop, on its own part of each batch.
class Loop {
public:
  Loop(const DfModule *module, DfTrainer *trainer, const Ranks &ranks, Plan plan, Dataset &data,
       Dataset *validation, Outputs outputs);

  /// Trains for the remaining epochs, or until the patience runs out. Throws if the loss is not
  /// finite. On SIGINT or SIGTERM, it saves a checkpoint and then throws.
  void run();

  /// Whether the run has a best checkpoint at `Outputs::best`.
  bool hasBest() const { return plan.keepsBest && plan.ranking.bestEpoch > 0; }

private:
  bool isClassifier() const;
  /// Refuses gradient accumulation for a loss whose parts may not add up to the whole.
  void checkReduction() const;
  /// Refuses data that gives nothing to train on, or that does not fit a resumed checkpoint.
  void checkData();
  /// Prints what is about to be trained, and any warnings about it.
  void announce();
  void runEpoch();
  /// The number of loss terms that `part` has, such as its labels that are not ignored.
  double countTerms(Examples part);
  /// Accumulates the gradients of each micro-batch, and updates the parameters. Returns the loss,
  /// or nothing if all labels are ignored, in which case there is no update.
  std::optional<double> takeStep(Examples examples);
  /// Evaluates the validation data into `row`, and returns the result as text.
  std::string validate(MetricsFile::Row &row);
  /// Ranks the epoch that `row` has validated, and saves it if it is the best. Throws if a signal
  /// has cut the validation short.
  void rank(const MetricsFile::Row &row);
  void save();
  /// Prints how much the ranks have communicated.
  void reportTraffic();

  const DfModule *module;
  DfTrainer *trainer;
  BatchReduction reduction;
  const Ranks &ranks;
  Plan plan;
  GroupSchedule groups;
  Batching batching;
  Dataset &data, *validation;
  Outputs outputs;
  std::optional<uint64_t> savedStep; ///< The step that the checkpoint holds.
  /// This rank's examples in the last backward pass.
  std::optional<std::vector<size_t>> lastPart;
  MetricsFile metrics;
  Progress progress;
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};

} // namespace dropforge

#endif
