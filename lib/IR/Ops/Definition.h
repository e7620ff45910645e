// What the files that define ops share. Each `expect...` function is one rule of a verifier: it
// emits an error on `op` unless the rule holds. `what` names the operand or result in that error.

#ifndef DROPFORGE_LIB_IR_OPS_DEFINITION_H
#define DROPFORGE_LIB_IR_OPS_DEFINITION_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/Packing.h"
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

/// `operand` must be `matrix` in micro-panels with this `packing`.
LogicalResult expectPacked(Operation *op, StringRef what, Value operand, ArrayRef<Dim> matrix,
                           Packing packing);
/// The first two operands of a matmul or a convolution must have the result's type, or narrower
/// ones that accumulate in it.
LogicalResult expectProductTypes(Operation *op);
/// The instruction of a packed GEMM's `microKernel` must take the types of its first two operands.
LogicalResult expectMicroKernel(Operation *op, bool packed, MicroKernelAttr microKernel,
                                ValueRange outliers);
/// The first operand and `other` must be images with the spatial axes of `window`.
LogicalResult expectImageRanks(Operation *op, WindowAttr window, Value other);
/// Sliding `window` over `image` must give `windows`, which have these `channels`.
LogicalResult expectWindowed(Operation *op, Value image, Value windows, WindowAttr window,
                             bool ceil, const Dim &channels);
/// Looking `indices` up in `table`, from `axis` on, must give the shape of `found`.
LogicalResult expectLookup(Operation *op, Value table, ValueRange indices, int64_t axis,
                           Value found);
/// The result must list some indices of each row of the operand. A row is its last `rowRank` axes.
LogicalResult expectIndicesOfRows(Operation *op, int64_t rowRank);

} // namespace dropforge

#endif
