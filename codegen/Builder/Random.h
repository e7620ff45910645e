// Random ops, element by element. docs/dropout.md specifies which bits each element takes.

#ifndef DROPFORGE_CODEGEN_BUILDER_RANDOM_H
#define DROPFORGE_CODEGEN_BUILDER_RANDOM_H

#include "codegen/Builder/KernelBuilder.h"
#include "dropforge/IR/Ops/Random.h"

namespace dropforge {

Value emitUniform(KernelBuilder &builder, RandomOp op, ArrayRef<Dim> index, const Lanes &lanes);

/// True for the elements that are kept.
Value emitDropoutMask(KernelBuilder &builder, DropoutOp op, ArrayRef<Dim> index,
                      const Lanes &lanes);
/// `1 / (1 - ratio)`
Value emitDropoutScale(KernelBuilder &builder, DropoutOp op, const Lanes &lanes);

} // namespace dropforge

#endif
