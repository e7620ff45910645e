// Sequences whose length only a run can tell.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_STACKEDSEQUENCE_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_STACKEDSEQUENCE_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// A list of one or more tensors as a stack. Anything else stays as it is.
OnnxValue toStack(Node &node, const OnnxValue &datum);

/// A stack that has `item` at `position`.
Value insertIntoStack(Node &node, Value stack, Value item, const Dim &position);

/// A stack or a list with one more tensor at its end.
OnnxValue append(Node &node, OnnxValue sequence, Value item);

/// Concat's result.
Value buildConcat(Node &node, ValueRange inputs, int64_t axis);

} // namespace dropforge

#endif
