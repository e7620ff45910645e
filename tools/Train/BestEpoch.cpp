#include "tools/Train/BestEpoch.h"

#include "lib/Support/Numbers.h"
#include "tools/Common/Terminal.h"
#include "tools/Train/Progress.h"

#include <array>

namespace dropforge {
namespace {

/// Whether the file at `path` is the best checkpoint of the `resumed` run. That may be a checkpoint
/// of `step` itself, which was ranked only after the resumed file had been written.
bool isOwnBest(const std::string &path, const Plan &resumed, uint64_t step) {
  Metadata metadata;
  try {
    metadata = SafetensorsFile(path).getMetadata();
  } catch (const std::runtime_error &) {
    return false;
  }
  auto has = [&](const std::string &key, auto value) {
    return metadata["dropforge." + key] == toText(value);
  };
  return (has("step", resumed.ranking.bestStep) &&
          has("note.best_score", resumed.ranking.bestScore)) ||
         (awaitsRanking(resumed) && has("step", step) && has("note.last_loss", resumed.lastLoss));
}

/// Whether the best checkpoint so far is still at `outputs.best`, and still counts. If not, this
/// throws unless the user has agreed to lose it.
bool checkBestFile(const Plan &resumed, uint64_t step, bool isComparable, const Outputs &outputs) {
  bool isOwn = resumed.keepsBest && isOwnBest(outputs.best, resumed, step);
  if (outputs.mayOverwrite || (isOwn && isComparable))
    return isOwn && isComparable;
  if (isOwn)
    throw std::runtime_error(
        outputs.best + " was chosen by another --monitor or on other validation data, and this run "
                       "would replace it; choose another file for --keep-best, or add --overwrite");
  if (hasContents(outputs.best))
    throw std::runtime_error(outputs.best + " exists, and this run would replace it; choose "
                                            "another file for --keep-best, or add --overwrite");
  const Ranking &ranking = resumed.ranking;
  if (resumed.keepsBest && isComparable && ranking.bestEpoch > 0 && ranking.bestStep != step)
    throw std::runtime_error("the run's best checkpoint, of epoch " + toText(ranking.bestEpoch) +
                             ", is not at " + outputs.best +
                             "; name its file with --keep-best, or add --overwrite to forget it");
  return false;
}

} // namespace

void prepareRanking(Plan &plan, const Plan &resumed, uint64_t step, const Dataset &validation,
                    const Outputs &outputs, const Ranks &ranks) {
  bool isComparable =
      plan.monitor == resumed.monitor && resumed.ranking.dataChecksum == validation.getChecksum();
  // Only the first rank has the files.
  std::array<double, 1> goesOn = {double(
      ranks.isFirst() &&
      (plan.keepsBest ? checkBestFile(resumed, step, isComparable, outputs) : isComparable))};
  ranks.allReduce(goesOn);
  if (goesOn[0] > 0)
    return;
  if (ranks.isFirst() && resumed.ranking.bestEpoch > 0 && resumed.ranking.bestStep != step)
    printNote("dropforge-train", "the search for the best epoch starts again from this checkpoint");
  plan.ranking = {.dataChecksum = validation.getChecksum()};
}

bool awaitsRanking(const Plan &plan) {
  return plan.monitor != Monitor::None && plan.examplesDone == 0 &&
         plan.ranking.rankedEpochs < plan.finishedEpochs;
}

bool rankEpoch(Plan &plan, uint64_t step, double score) {
  Ranking &ranking = plan.ranking;
  ranking.rankedEpochs = plan.finishedEpochs;
  bool isBetter =
      plan.monitor == Monitor::Loss ? score < ranking.bestScore : score > ranking.bestScore;
  if (!std::isfinite(score) || (ranking.bestEpoch > 0 && !isBetter))
    return false;
  ranking.bestEpoch = plan.finishedEpochs;
  ranking.bestStep = step;
  ranking.bestScore = score;
  return true;
}

bool isOutOfPatience(const Plan &plan) {
  return plan.patience > 0 && plan.examplesDone == 0 &&
         plan.ranking.rankedEpochs - plan.ranking.bestEpoch >= plan.patience;
}

std::string describeBest(const Plan &plan) {
  const Ranking &ranking = plan.ranking;
  if (ranking.bestEpoch == 0)
    return "no epoch has a finite validation score";
  return "the best epoch is " + toText(ranking.bestEpoch) + ", with the validation " +
         (plan.monitor == Monitor::Loss ? formatNumber("loss %.4g", ranking.bestScore)
                                        : formatNumber("accuracy %.2f%%", 100 * ranking.bestScore));
}

} // namespace dropforge
