// Finds out whether a loss that the model computes itself is a sum or a mean over the examples.
//
// The answer says how to combine micro-batches. If the loss is a sum, their gradients are added. If
// it is a mean, each is weighted by its share of the loss terms, so the analysis also finds what
// the mean divides by. A masked mean shows the steps:
//
//   e = error * mask     Sum    each example has its own elements
//   s = sum(e)           Sum    s of a batch is the total of s over its micro-batches
//   n = sum(mask)        Sum
//   m = s / max(n, 1)    Mean   over n terms; the clamp is overlooked
//   m + 0.1 * sum(w*w)   Mean   a weighted average of a constant is that constant
//   sqrt(m)              Unknown

#ifndef DROPFORGE_PASSES_TRAINING_LOSSANALYSIS_H
#define DROPFORGE_PASSES_TRAINING_LOSSANALYSIS_H

#include "dropforge/IR/Ops/StateEnums.h"
#include "passes/Training/BatchAnalysis.h"

namespace dropforge {

/// The number of terms that a mean divides by, up to a constant factor: `size * sum(tally)`.
struct LossTerms {
  Value tally;  ///< The part that is computed from data, such as a mask. Null stands for 1.
  Dim size = 1; ///< The part that follows from shapes.
};

struct AnalyzedLoss {
  LossReduction reduction;
  /// What a mean divides by. If there is none, a micro-batch is weighted by its examples.
  std::optional<LossTerms> terms;
};

/// Common subexpressions should have been merged: two means count as having the same terms only if
/// they divide by the same value.
AnalyzedLoss analyzeLoss(const BatchAnalysis &batch, Value loss);

} // namespace dropforge

#endif
