// Finds the best epoch by a validation metric, to keep its checkpoint and to stop early.
//
// An epoch's checkpoint is saved before its validation, so that a kill during that loses no work.
// A resumed run therefore validates that epoch again, and ranks it just as the first run did.

#ifndef DROPFORGE_TOOLS_TRAIN_BESTEPOCH_H
#define DROPFORGE_TOOLS_TRAIN_BESTEPOCH_H

#include "tools/Train/Dataset.h"
#include "tools/Train/OutputFiles.h"
#include "tools/Train/Plan.h"

namespace dropforge {

/// Collective. Decides whether `plan` goes on with the ranking of the `resumed` plan, whose
/// checkpoint is of `step`, or starts a new one. Throws if that would lose a best checkpoint.
void prepareRanking(Plan &plan, const Plan &resumed, uint64_t step, const Dataset &validation,
                    const Outputs &outputs, const Ranks &ranks);

/// Whether the run is at the end of an epoch that is yet to be ranked.
bool awaitsRanking(const Plan &plan);
/// Ranks the epoch that has ended with `step`, and returns whether it is the best so far.
bool rankEpoch(Plan &plan, uint64_t step, double score);
bool isOutOfPatience(const Plan &plan);

/// For example, "the best epoch is 3, with the validation loss 0.1234".
std::string describeBest(const Plan &plan);

} // namespace dropforge

#endif
