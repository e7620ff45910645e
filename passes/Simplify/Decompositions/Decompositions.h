// The rewrites of `--df-decompose`. Each builds the results of one op from simpler ops, at the
// builder's insertion point, and leaves replacing the op to its caller.

#ifndef DROPFORGE_PASSES_SIMPLIFY_DECOMPOSITIONS_DECOMPOSITIONS_H
#define DROPFORGE_PASSES_SIMPLIFY_DECOMPOSITIONS_DECOMPOSITIONS_H

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/BatchNorm.h"
#include "dropforge/IR/Ops/Conv.h"

namespace dropforge {

/// Builds the output, the mean and the variance from reductions and elementwise ops.
SmallVector<Value> decompose(BatchNormTrainingOp op, GraphBuilder &graph);

/// Builds the result from plain convolutions, which compute each phase of the stride.
Value decompose(ConvTransposeOp op, GraphBuilder &graph);

} // namespace dropforge

#endif
