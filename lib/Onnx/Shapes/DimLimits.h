// Limits on the formulas of symbolic sizes. Shape arithmetic can double a formula's length with
// each node, so without them a small file could take exponential time and memory to compile.

#ifndef DROPFORGE_LIB_ONNX_SHAPES_DIMLIMITS_H
#define DROPFORGE_LIB_ONNX_SHAPES_DIMLIMITS_H

#include "dropforge/IR/Dim.h"

namespace dropforge {

/// Refuses a shape in which a size has too many symbols or nests too deeply, or whose element count
/// would expand to too many terms.
void checkShapeFormulas(ArrayRef<Dim> shape);
/// Refuses the operands of one operation of shape arithmetic if their formulas are too large to
/// combine. They may have more symbols than a tensor's size may.
void checkOperandFormulas(const Dim &lhs, const Dim &rhs);

} // namespace dropforge

#endif
