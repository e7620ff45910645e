// The passes that add the loss, the backward pass and the update.

#ifndef DROPFORGE_PASSES_TRAINING_H
#define DROPFORGE_PASSES_TRAINING_H

#include "dropforge/IR/Conventions.h"
#include "mlir/Pass/Pass.h"

namespace dropforge {

/// `@forward` takes these names in turn.
constexpr StringLiteral lossName = "loss", backwardName = "backward";

#define GEN_PASS_DECL
#include "dropforge/Passes/Training.h.inc"

} // namespace dropforge

#endif
