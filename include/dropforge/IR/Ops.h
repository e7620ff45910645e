// The df dialect.

#ifndef DROPFORGE_IR_OPS_H
#define DROPFORGE_IR_OPS_H

#include "dropforge/IR/Types.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/IR/TensorEncoding.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dropforge/IR/Dialect.h.inc"
#include "dropforge/IR/Enums.h.inc"
#include "dropforge/IR/Interfaces.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dropforge/IR/Attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dropforge/IR/Types.h.inc"
#define GET_OP_CLASSES
#include "dropforge/IR/Ops.h.inc"

namespace dropforge {

/// `gelu_tanh(x)` is `x/2 * (1 + tanh(scale * (x + cubic * x^3)))`.
constexpr double geluTanhScale = 0.7978845608028654, geluTanhCubic = 0.044715;

/// The op that a reduction applies repeatedly.
BinaryKind getCombiner(ReduceKind kind);
/// Nothing for `Set`.
std::optional<BinaryKind> getCombiner(ScatterKind kind);

/// The shape that `df.pack` makes of `matrix` with panels of `width` columns.
Shape getPackedShape(ArrayRef<Dim> matrix, int64_t width);

/// Whether `op` gives its operand's bytes another type.
inline bool isView(Operation *op) { return isa_and_nonnull<ReshapeOp, RebindOp, BitcastOp>(op); }
/// The value whose bytes `value` shares, past all views.
Value getViewedValue(Value value);

/// Whether `op` makes passes over each row of its operands, and keeps values in its result's row
/// between them.
inline bool isRowOp(Operation *op) {
  return isa<SoftmaxOp, LayerNormOp, SoftmaxGradientOp, LayerNormGradientOp>(op);
}
/// Whether `op` swaps the last two axes, and no others.
bool isMatrixTranspose(Operation *op);
/// Whether `op` is a unit of the program, whose results are buffers in the memory plan.
inline bool writesBuffers(Operation *op) {
  return isa_and_nonnull<FusedOp, LibraryCallOp, OutlinedScanOp, OutlinedWhileOp>(op);
}
/// What the regions of `op` read from outside. Unlike MLIR's function, this also works in a body
/// that is not yet part of its loop.
SmallVector<Value> getCapturedValues(Operation *op);

/// Where the memory plan puts a result, or null.
PlaceAttr getPlace(OpResult result);

} // namespace dropforge

#endif
