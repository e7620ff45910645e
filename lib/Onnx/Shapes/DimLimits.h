// A formula can double with each node, and everything that handles it would slow down alike.

#ifndef DROPFORGE_LIB_ONNX_SHAPES_DIMLIMITS_H
#define DROPFORGE_LIB_ONNX_SHAPES_DIMLIMITS_H

#include "dropforge/IR/Dim.h"

namespace dropforge {

/// Refuses sizes that are too long or too deep, or whose product would be.
void checkFormulas(ArrayRef<Dim> shape);
/// The same for the operands of a step of shape arithmetic.
void checkOperands(const Dim &lhs, const Dim &rhs);

} // namespace dropforge

#endif
