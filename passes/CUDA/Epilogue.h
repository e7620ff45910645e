// Finds the ops after a matmul or a convolution that a library can compute in the same call.

#ifndef DROPFORGE_PASSES_CUDA_EPILOGUE_H
#define DROPFORGE_PASSES_CUDA_EPILOGUE_H

#include "dropforge/IR/Ops/Elementwise.h"

namespace dropforge {

/// `result = activation(product + bias + residual)`, where each part may be absent.
struct CallEpilogue {
  /// What a library call offers.
  struct Support {
    bool hasBias = false, hasResidual = false;
    std::optional<UnaryKind> activation = std::nullopt;
  };

  /// Follows `product` for as long as each value has one reader, which the call supports.
  CallEpilogue(Value product, Support support);

  /// The call takes the place of the last op that it computes, where all its operands exist.
  Operation *getLastOp() const { return result.getDefiningOp(); }

  Value result;
  Value bias; ///< A number for each index of the last axis.
  Value residual;
  bool hasActivation = false;
};

} // namespace dropforge

#endif
