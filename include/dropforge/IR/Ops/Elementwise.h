// Ops that compute each element from the elements at the same index.

#ifndef DROPFORGE_IR_OPS_ELEMENTWISE_H
#define DROPFORGE_IR_OPS_ELEMENTWISE_H

#include "dropforge/IR/Dialect.h"
#include "dropforge/IR/Ops/ElementwiseEnums.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Elementwise.h.inc"

namespace dropforge {

/// `gelu_tanh(x)` is `x/2 * (1 + tanh(scale * (x + cubic * x^3)))`.
constexpr double geluTanhScale = 0.7978845608028654, geluTanhCubic = 0.044715;

} // namespace dropforge

#endif
