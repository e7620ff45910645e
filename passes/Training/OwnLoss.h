// How a loss that the model computes itself combines the examples of a batch.

#ifndef DROPFORGE_PASSES_TRAINING_OWNLOSS_H
#define DROPFORGE_PASSES_TRAINING_OWNLOSS_H

#include "dropforge/IR/Ops/StateEnums.h"
#include "passes/Training/BatchUse.h"

namespace dropforge {

/// What a mean divides by, up to a constant factor: `size`, times the sum of any `tally`.
struct LossTerms {
  Value tally;
  Dim size = 1;
};

struct OwnLoss {
  LossReduction reduction;
  /// Nothing if a batch counts by its examples.
  std::optional<LossTerms> terms;
};

/// Two means can be seen to share their terms only if common subexpressions have been merged.
OwnLoss analyzeOwnLoss(const BatchUse &batch, Value loss);

} // namespace dropforge

#endif
