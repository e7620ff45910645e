#include "tools/Train/Plan.h"

#include "lib/Support/Numbers.h"
#include "tools/Common/Runtime.h"

#include <cmath>
#include <numbers>

namespace dropforge {

/// Calls `visit(key, field)` for each field. The keys are part of the checkpoint's format.
static void forEachField(Plan &plan, auto visit) {
  visit("epochs", plan.epochs);
  visit("batch_size", plan.batchSize);
  visit("accumulate", plan.batchesPerStep);
  visit("shuffle", plan.shuffles);
  visit("peak_lr", plan.peakLearningRate);
  visit("final_lr", plan.finalLearningRate);
  visit("warmup_steps", plan.warmupSteps);
  visit("lr_decay", plan.decay);
  visit("finished_epochs", plan.finishedEpochs);
  visit("examples_in_epoch", plan.examplesInEpoch);
  visit("examples_done", plan.examplesDone);
  visit("loss_sum", plan.lossSum);
  visit("last_loss", plan.lastLoss);
  visit("monitor", plan.monitor);
  visit("patience", plan.patience);
  visit("keep_best", plan.keepsBest);
  visit("ranked_epochs", plan.ranking.rankedEpochs);
  visit("best_epoch", plan.ranking.bestEpoch);
  visit("best_step", plan.ranking.bestStep);
  visit("best_score", plan.ranking.bestScore);
  visit("validation_checksum", plan.ranking.dataChecksum);
}

/// The type as which a field is written: bools and enums are integers.
template <typename Field>
using NumberFor = std::conditional_t<std::is_same_v<Field, double>, double, uint64_t>;

std::string Plan::describe() {
  std::string claims;
  forEachField(*this, [&]<typename Field>(const char *key, Field field) {
    claims += std::string("has ") + key + " = " + toText(NumberFor<Field>(field)) + "\n";
  });
  return claims;
}

void Plan::storeIn(DfTrainer *trainer) {
  forEachField(*this, [&]<typename Field>(const char *key, Field field) {
    call(df_trainer_set_note, trainer, key, toText(NumberFor<Field>(field)).c_str());
  });
}

void Plan::restoreFrom(const DfTrainer *trainer) {
  forEachField(*this, [&]<typename Field>(const char *key, Field &field) {
    const char *note = df_trainer_note(trainer, key);
    auto number = fromText<NumberFor<Field>>(note ? note : "");
    if (note && !number)
      throw std::runtime_error(std::string("the checkpoint is damaged: its ") + key +
                               " is not a number");
    if (number)
      field = Field(*number);
  });
  if (batchesPerStep == 0 || examplesDone > examplesInEpoch || monitor > Monitor::Accuracy ||
      ranking.bestEpoch > ranking.rankedEpochs)
    throw std::runtime_error("the checkpoint is damaged: its place in the data is impossible");
}

double Plan::getLearningRate(uint64_t step, uint64_t totalSteps) const {
  if (step < warmupSteps)
    return peakLearningRate * double(step + 1) / double(warmupSteps);
  if (decay == Decay::None)
    return peakLearningRate;
  double progress =
      step < totalSteps ? double(step - warmupSteps) / double(totalSteps - warmupSteps) : 1;
  double remaining =
      decay == Decay::Linear ? 1 - progress : (1 + std::cos(std::numbers::pi * progress)) / 2;
  return finalLearningRate + (peakLearningRate - finalLearningRate) * remaining;
}

double Plan::getScheduleFactor(uint64_t step, uint64_t totalSteps) const {
  Plan unit = *this;
  unit.peakLearningRate = 1;
  unit.finalLearningRate = peakLearningRate > 0 ? finalLearningRate / peakLearningRate : 0;
  return unit.getLearningRate(step, totalSteps);
}

} // namespace dropforge
