// NumPy's `matmul`.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_BROADCASTMATMUL_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_BROADCASTMATMUL_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// The batch axes broadcast, and a vector counts as a row on the left and a column on the right.
Value buildMatMul(Node &node, Value lhs, Value rhs);

} // namespace dropforge

#endif
