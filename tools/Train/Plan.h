// The settings of a training run and its position in the data. A checkpoint stores both in its
// notes, so that a resumed run continues exactly.

#ifndef DROPFORGE_TOOLS_TRAIN_PLAN_H
#define DROPFORGE_TOOLS_TRAIN_PLAN_H

#include "dropforge/runtime.h"

#include <cmath>
#include <cstdint>
#include <string>

namespace dropforge {

/// The learning rate's schedule after the warmup. Checkpoints store these numbers.
enum class Decay : uint8_t { None, Linear, Cosine };

/// The validation metric by which epochs are compared. Checkpoints store these numbers.
enum class Monitor : uint8_t { None, Loss, Accuracy };

/// The state of the search for the best epoch.
struct Ranking {
  uint64_t rankedEpochs = 0;            ///< The last epoch that has been compared.
  uint64_t bestEpoch = 0, bestStep = 0; ///< 0 until an epoch has a finite score.
  double bestScore = 0;
  uint64_t dataChecksum = 0; ///< Of the validation data that the scores are from.
};

struct Plan {
  uint64_t epochs = 1;
  uint64_t batchSize = 0; ///< 0 until `Batching` has chosen the default.
  uint64_t batchesPerStep = 1;
  bool shuffles = true;
  double peakLearningRate = 0, finalLearningRate = 0;
  uint64_t warmupSteps = 0;
  Decay decay = Decay::None;
  Monitor monitor = Monitor::None;
  uint64_t patience = 0; ///< How many epochs in a row may fail to improve. 0 means any number.
  bool keepsBest = false;

  uint64_t finishedEpochs = 0;
  /// The length of the current epoch, and the position in it.
  uint64_t examplesInEpoch = 0, examplesDone = 0;
  /// The sum of the epoch's losses so far, each times its number of examples.
  double lossSum = 0;
  /// The loss of the last update, or NaN. It tells this run's metrics file from another run's.
  double lastLoss = NAN;
  Ranking ranking;

  /// The learning rate of update number `step`, which counts from 0.
  double getLearningRate(uint64_t step, uint64_t totalSteps) const;
  /// The same as a share of the peak, which is how the groups follow the schedule.
  double getScheduleFactor(uint64_t step, uint64_t totalSteps) const;

  /// A line for each field, as `df_communicator_agree` takes them.
  std::string describe();
  /// Writes each field to the trainer's notes, which its next checkpoint then holds.
  void storeIn(DfTrainer *trainer);
  /// Reads the fields from the trainer's notes. A field with no note keeps its value.
  void restoreFrom(const DfTrainer *trainer);
};

} // namespace dropforge

#endif
