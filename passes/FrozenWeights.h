// Telling the constants that a training module stores only once.
//
// The forward pass, the backward pass and the export all need a frozen weight. If a pass folded it
// into something else, such as its transpose or its product with a BatchNorm's gain, the module
// would hold that too. So passes leave these constants alone, until `--df-share-frozen-weights`
// chooses one layout for each.

#ifndef DROPFORGE_PASSES_FROZENWEIGHTS_H
#define DROPFORGE_PASSES_FROZENWEIGHTS_H

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"

namespace dropforge {

/// Whether `op` is part of a module that trains.
inline bool isInTraining(Operation *op) { return findTraining(op->getParentOfType<ModuleOp>()); }

/// Copies of a smaller constant cost less than computing from it in each step.
inline bool isLarge(ConstantOp constant) {
  constexpr int64_t mostCopiedElements = 1024;
  return constant.getValue().getNumElements() > mostCopiedElements && !matchSplat(constant);
}

/// Whether `value` is a frozen weight, or only rearranges one.
inline bool isFrozenWeight(Value value) {
  auto constant = getRearrangedValue(value).getDefiningOp<ConstantOp>();
  return constant && isLarge(constant) && isInTraining(constant);
}

} // namespace dropforge

#endif
