// The path from the matmul of an attention's queries and keys, through its softmax, to the matmul
// with its values.

#ifndef DROPFORGE_PASSES_ATTENTION_SCOREPATH_H
#define DROPFORGE_PASSES_ATTENTION_SCOREPATH_H

#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Softmax.h"

#include <variant>

namespace dropforge {

struct ScorePath {
  /// An op on the path, and which of its operands holds the scores or the weights.
  struct Step {
    Value getInput() const { return op->getOperand(operand); }
    /// The other operand of a binary op.
    Value getOther() const { return op->getOperand(1 - operand); }

    Operation *op;
    unsigned operand;
  };

  MatMulOp products, weighing;
  /// Whether `weighing` is `transpose(values) * transpose(weights)`, as for an image whose channels
  /// come first.
  bool isTransposed = false;
  /// The ops between the two matmuls, in order, the softmax included. Those that leave a softmax's
  /// result unchanged, such as subtracting each row's maximum, are left out.
  SmallVector<Step> steps;
};

/// Why a softmax is not fused, for the user. It is empty if the softmax does not look like an
/// attention's at all.
using NearMiss = std::string;

/// Finds the path through `softmax`, on which nothing else reads a value.
std::variant<ScorePath, NearMiss> findScorePath(SoftmaxOp softmax);

} // namespace dropforge

#endif
