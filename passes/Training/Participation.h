// Which parameters take part in a pass. As in PyTorch, one that only an untaken branch reads has no
// gradient, which differs from a gradient of zero: the optimizer neither decays nor moves it.

#ifndef DROPFORGE_PASSES_TRAINING_PARTICIPATION_H
#define DROPFORGE_PASSES_TRAINING_PARTICIPATION_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// Adds a result to `function`, whose first result is the loss, for each parameter that reaches the
/// loss only through the body of a `df.while`. It is an `f64` scalar with the parameter's name, and
/// is 0 in a run in which those bodies took no step.
void reportParticipation(func::FuncOp function);

/// The names of the parameters for which `function` has such a result.
DenseSet<StringRef> findConditionalParameters(func::FuncOp function);

} // namespace dropforge

#endif
