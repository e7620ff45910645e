// Loops, first with their bodies inline and then outlined as functions.

#ifndef DROPFORGE_IR_OPS_LOOPS_H
#define DROPFORGE_IR_OPS_LOOPS_H

#include "dropforge/IR/Dialect.h"

namespace dropforge {
class FusedOp;
} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Loops.h.inc"

namespace dropforge {

/// The values that the regions of `op` read from outside. Unlike MLIR's
/// `getUsedValuesDefinedAbove`, this also works in a body that is not yet part of its loop.
SmallVector<Value> getCapturedValues(Operation *op);

/// The function that a `df.outlined_scan` or a `df.outlined_while` calls. Null for any other op.
func::FuncOp getStep(Operation *op);

} // namespace dropforge

#endif
