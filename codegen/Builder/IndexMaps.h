// Index maps of the ops that only move data: which element of the operand becomes a given element
// of the result. Fusing such an op costs nothing but this change of index.

#ifndef DROPFORGE_CODEGEN_BUILDER_INDEXMAPS_H
#define DROPFORGE_CODEGEN_BUILDER_INDEXMAPS_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// Converts an `index` into shape `from` to the index of the same element after a reshape to `to`.
Shape reshapeIndex(ArrayRef<Dim> index, ArrayRef<Dim> from, ArrayRef<Dim> to);

/// Converts an `index` into the result of `op` to the index into its operand. Returns nothing
/// unless `op` only moves the elements of one operand. In the padding of a `df.pad` or `df.pack`,
/// the returned index is out of bounds, and the caller must test for that.
std::optional<Shape> getSourceIndex(Operation *op, ArrayRef<Dim> index);

} // namespace dropforge

#endif
