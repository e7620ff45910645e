// The op that updates elements by index.

#ifndef DROPFORGE_IR_OPS_SCATTER_H
#define DROPFORGE_IR_OPS_SCATTER_H

#include "dropforge/IR/Dialect.h"
#include "dropforge/IR/Ops/ElementwiseEnums.h"
#include "dropforge/IR/Ops/ScatterEnums.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Scatter.h.inc"

namespace dropforge {

/// The op that combines an update with the element that it lands on. `Set` has none.
std::optional<BinaryKind> getCombiner(ScatterKind kind);

} // namespace dropforge

#endif
