// How a loss that the model computes itself combines the examples of a batch.

#ifndef DROPFORGE_PASSES_TRAINING_OWNLOSS_H
#define DROPFORGE_PASSES_TRAINING_OWNLOSS_H

#include "dropforge/IR/Model.h"

namespace dropforge {

/// With it, the losses of a batch's parts give the loss of the whole.
struct LossTerms {
  /// What a mean divides by, if the graph computes that. Otherwise it is `size`.
  Value divisor;
  Dim size;
  /// Whether the parts' losses add up, and are not averaged.
  bool isSum = false;
};

/// The first input that has an axis for the examples, or null.
BlockArgument findBatchedInput(func::FuncOp function);

/// Nothing if `loss` is of no known form.
std::optional<LossTerms> findLossTerms(func::FuncOp function, Value loss);

} // namespace dropforge

#endif
