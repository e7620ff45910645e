// Telling the matmuls whose time may go into reading weights, as in a step of decoding.

#ifndef DROPFORGE_PASSES_CPU_FEWROWS_H
#define DROPFORGE_PASSES_CPU_FEWROWS_H

#include "dropforge/IR/Ops/MatMul.h"
#include "passes/FrozenWeights.h"

namespace dropforge {

/// Whether `op` multiplies by one constant matrix, and may have too few rows to hide reading it.
inline bool streamsWeights(Operation *op) {
  constexpr int64_t fewRows = 32;
  // A packed operand has a rank of at least 3.
  return isa<MatMulOp, BlockMatMulOp>(op) && getRank(op->getOperand(1)) == 2 && !isInTraining(op) &&
         matchConstant(op->getOperand(1)) &&
         !isKnownLess(fewRows, product(ArrayRef(getShape(op->getResult(0))).drop_back()));
}

} // namespace dropforge

#endif
