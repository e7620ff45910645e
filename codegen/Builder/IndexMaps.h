// Which element of its operand an op reads.

#ifndef DROPFORGE_CODEGEN_BUILDER_INDEXMAPS_H
#define DROPFORGE_CODEGEN_BUILDER_INDEXMAPS_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// The index in shape `to` of the element that has `index` in shape `from`.
Shape reshapeIndex(ArrayRef<Dim> index, ArrayRef<Dim> from, ArrayRef<Dim> to);

/// For an op that moves the elements of one operand, the operand's index for the result's.
/// Where a `df.pad` or `df.pack` gives zeros, that index is outside the operand.
std::optional<Shape> getSourceIndex(Operation *op, ArrayRef<Dim> index);

} // namespace dropforge

#endif
