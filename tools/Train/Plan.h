// What a training run is to do, and how far it has come. A checkpoint's notes hold both.

#ifndef DROPFORGE_TOOLS_TRAIN_PLAN_H
#define DROPFORGE_TOOLS_TRAIN_PLAN_H

#include "dropforge/runtime.h"

#include <cmath>
#include <cstdint>
#include <string>

namespace dropforge {

enum class Decay : uint8_t { None, Linear, Cosine };

struct Plan {
  uint64_t epochs = 1;
  uint64_t batchSize = 0; ///< Until it is chosen.
  uint64_t batchesPerStep = 1;
  bool shuffles = true;
  double peakRate = 0, finalRate = 0;
  uint64_t warmupSteps = 0;
  Decay decay = Decay::None;

  uint64_t finishedEpochs = 0;
  /// Within the current epoch.
  uint64_t examplesInEpoch = 0, examplesDone = 0;
  double lossSum = 0;
  /// Of the last update, or NaN. It tells this run's metrics file from another's.
  double lastLoss = NAN;

  /// The learning rate of update number `step`, which counts from 0.
  double getRate(uint64_t step, uint64_t totalSteps) const;

  /// A line for each field, as `df_communicator_agree` takes them.
  std::string describe();
  void storeIn(DfTrainer *trainer);
  /// Leaves alone what the trainer has no note of.
  void restoreFrom(const DfTrainer *trainer);
};

} // namespace dropforge

#endif
