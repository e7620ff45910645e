// Matrix multiplication with NumPy's rules, which MatMul, Gemm and the integer matmuls share.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_BROADCASTMATMUL_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_BROADCASTMATMUL_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// Multiplies `lhs` by `rhs`. Their batch axes broadcast, and a vector counts as a row on the left
/// and as a column on the right.
Value buildMatMul(Node &node, Value lhs, Value rhs);

/// Builds the product of operands whose shapes suit a `df.matmul`.
using MatrixMultiplier = function_ref<Value(Value lhs, Value rhs)>;
/// A `buildMatMul` that leaves the multiplication, and the check of the element types, to
/// `multiply`.
Value buildMatMul(Node &node, Value lhs, Value rhs, MatrixMultiplier multiply);

} // namespace dropforge

#endif
