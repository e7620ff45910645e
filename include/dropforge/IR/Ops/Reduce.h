// Reductions and prefix sums.

#ifndef DROPFORGE_IR_OPS_REDUCE_H
#define DROPFORGE_IR_OPS_REDUCE_H

#include "dropforge/IR/Dialect.h"
#include "dropforge/IR/Ops/ElementwiseEnums.h"
#include "dropforge/IR/Ops/ReduceEnums.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Reduce.h.inc"

namespace dropforge {

/// The op that a reduction applies repeatedly.
BinaryKind getCombiner(ReduceKind kind);

} // namespace dropforge

#endif
