// Optimisation remarks, which tell a user why a pass did or did not do something to a node.
//
// A remark is read by someone who knows the ONNX model but not this compiler. So it names nodes and
// not `df` ops, and gives the numbers that decided.

#ifndef DROPFORGE_PASSES_REMARKS_H
#define DROPFORGE_PASSES_REMARKS_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// Emits the text that `explain` returns as a remark at `op`. Unless the module has the attribute
/// `df.remarks`, this does nothing and does not call `explain`.
void remark(Operation *op, function_ref<std::string()> explain);

/// Names the ONNX node that `op` came from, as in "node 'fc1' (Gemm)".
std::string describeNode(Operation *op);

/// Whether both ops came from the same ONNX node.
bool isSameNode(Operation *lhs, Operation *rhs);

/// Gives a tensor's type, and its size if that is static, as in "float32 [8, 64] (2.0 KiB)".
std::string describeTensor(Value tensor);

} // namespace dropforge

#endif
