// Matrix multiplication, and the packed layout that its GEMM reads.

#ifndef DROPFORGE_IR_OPS_MATMUL_H
#define DROPFORGE_IR_OPS_MATMUL_H

#include "dropforge/IR/Dialect.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/MatMul.h.inc"

namespace dropforge {

/// The shape that `df.pack` makes of `matrix`, with micro-panels of `width` columns.
Shape getPackedShape(ArrayRef<Dim> matrix, int64_t width);

} // namespace dropforge

#endif
