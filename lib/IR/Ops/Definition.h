// What the files that define ops share. Each `expect...` function is one rule of a verifier: it
// emits an error on `op` unless the rule holds. `what` names the operand or result in that error.

#ifndef DROPFORGE_LIB_IR_OPS_DEFINITION_H
#define DROPFORGE_LIB_IR_OPS_DEFINITION_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/Registration.h"
#include "lib/IR/Dim/DimSyntax.h"
#include "mlir/IR/DialectImplementation.h"

namespace dropforge {

/// Folds `op` to its first operand, if that has the result's type.
OpFoldResult foldIfSameType(Operation *op);

LogicalResult expectShape(Operation *op, StringRef what, Value value, ArrayRef<Dim> expected);
LogicalResult expectResultShape(Operation *op, ArrayRef<Dim> expected);
LogicalResult expectRank(Operation *op, StringRef what, size_t found, int64_t expected);
LogicalResult expectMinimumRank(Operation *op, Value operand, int64_t minimum);
LogicalResult expectAxis(Operation *op, int64_t axis, int64_t rank);
/// The axes must be distinct, ascending and below `rank`.
LogicalResult expectAxes(Operation *op, ArrayRef<int64_t> axes, int64_t rank);
/// The first operand's element type must have arithmetic, and be `accepted` by the op's `kind`.
LogicalResult expectElements(Operation *op, bool accepted, StringRef kind);
/// A constant must hold as many bytes as its type says.
LogicalResult expectBytes(Operation *op, ElementsAttr value);
/// The `places` of an op that writes buffers must be absent, or have one for each result.
LogicalResult expectPlaces(Operation *op, ArrayAttr places);

/// The right-hand side of a GEMM must have the shape `matrix`, or its packed form.
LogicalResult expectMatrix(Operation *op, StringRef what, Value operand, ArrayRef<Dim> matrix,
                           bool packed);
/// The first operand and `other` must be images with the spatial axes of `window`.
LogicalResult expectImageRanks(Operation *op, WindowAttr window, Value other);
/// Sliding `window` over `image` must give `windows`, which have these `channels`.
LogicalResult expectWindowed(Operation *op, Value image, Value windows, WindowAttr window,
                             bool ceil, const Dim &channels);
/// Looking `indices` up in `table`, from `axis` on, must give the shape of `found`.
LogicalResult expectLookup(Operation *op, Value table, ValueRange indices, int64_t axis,
                           Value found);

} // namespace dropforge

#endif
