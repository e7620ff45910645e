// Builds `@weigh`, which counts the loss terms of a micro-batch without running the model.
//
// A mean over a batch is not the mean of its micro-batches' means, unless they have equally many
// terms. So the runtime first calls `@weigh` on each, and scales each one's loss by its share of
// the total count. The gradients then only need to be added.

#ifndef DROPFORGE_PASSES_TRAINING_COUNTLOSSTERMS_H
#define DROPFORGE_PASSES_TRAINING_COUNTLOSSTERMS_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/Ops/State.h"

namespace dropforge {

/// Adds `@weigh` for a built-in loss. `forward` must already take the labels.
void addTermCountForBuiltInLoss(func::FuncOp forward, TrainingOp training);

/// Adds `@weigh` for a loss that the model computes itself, as the first result of `forward`. If
/// that is not provably a mean, `@weigh` counts the examples. Returns the loss's reduction.
LossReduction addTermCountForModelLoss(func::FuncOp forward);

} // namespace dropforge

#endif
