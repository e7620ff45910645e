// The elements of `df.random` and `df.dropout`. Each is a pure function of the run's key, the op's
// site and the element's index, so it does not depend on threads, vector widths or fusion.
// "Randomness" in docs/dropout.md specifies which bits each element takes.

#ifndef DROPFORGE_CODEGEN_BUILDER_RANDOM_H
#define DROPFORGE_CODEGEN_BUILDER_RANDOM_H

#include "codegen/Builder/KernelBuilder.h"
#include "dropforge/IR/Ops/Random.h"

namespace dropforge {

/// The elements of `op` at `index`, which are uniform in [0, 1).
Value emitUniform(KernelBuilder &builder, RandomOp op, ArrayRef<Dim> index, const Lanes &lanes);

/// The mask of `op` at `index`, as a vector of `i1` that is true for the elements that are kept.
Value emitDropoutMask(KernelBuilder &builder, DropoutOp op, ArrayRef<Dim> index,
                      const Lanes &lanes);
/// The factor for the elements that are kept, `1 / (1 - ratio)`, in every lane.
Value emitDropoutScale(KernelBuilder &builder, DropoutOp op, const Lanes &lanes);

} // namespace dropforge

#endif
