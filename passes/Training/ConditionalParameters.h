// Finds the parameters that a run may leave without a gradient.
//
// A *conditional* parameter reaches the loss only through the body of a `df.while`, which is also
// what each branch of an ONNX If becomes. If that body does not run, the parameter has no gradient.
// As in PyTorch, that differs from a gradient of zero: the optimizer applies neither weight decay
// nor momentum to it, and does not count the step.

#ifndef DROPFORGE_PASSES_TRAINING_CONDITIONALPARAMETERS_H
#define DROPFORGE_PASSES_TRAINING_CONDITIONALPARAMETERS_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// Adds a result to `function` for each conditional parameter, after the first, which must be the
/// loss. It is an `f64` scalar with the parameter's name: 1 in a run that gives the parameter a
/// gradient, and 0 in any other.
void addConditionalResults(func::FuncOp function);

/// The names of the parameters for which `addConditionalResults` has added a result to `function`.
DenseSet<StringRef> findConditionalParameters(func::FuncOp function);

} // namespace dropforge

#endif
