// The passes that add the loss, the backward pass and the optimizer's update.

#ifndef DROPFORGE_PASSES_TRAINING_H
#define DROPFORGE_PASSES_TRAINING_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/PassStatistics.h"

namespace dropforge {

/// The name that `--df-add-loss` gives to `@forward`, once it returns the loss.
constexpr StringLiteral lossName = "loss";
/// The name that `--df-differentiate` gives to `@loss`, once it also computes the gradients.
constexpr StringLiteral backwardName = "backward";

#define GEN_PASS_DECL
#include "dropforge/Passes/Training.h.inc"

} // namespace dropforge

#endif
