// Ops that rearrange a whole tensor's elements, or give its bytes another type.

#ifndef DROPFORGE_IR_OPS_LAYOUT_H
#define DROPFORGE_IR_OPS_LAYOUT_H

#include "dropforge/IR/Dialect.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Layout.h.inc"

namespace dropforge {

/// Whether `op` is a transpose that swaps the last two axes, and no others.
bool isMatrixTranspose(Operation *op);

} // namespace dropforge

#endif
