// Operations on a sequence that is stored as a stack: one tensor, whose first axis runs over the
// items. That form serves when the length or a position is known only at run time, and it requires
// all items to have one shape.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_STACKEDSEQUENCE_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_STACKEDSEQUENCE_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// Converts a list of one or more tensors to a stack. Any other value is returned unchanged, even
/// an empty list, whose items have no type yet.
OnnxValue toStack(Node &node, const OnnxValue &value);

/// Returns `stack` with `item` inserted before `position`.
Value insertIntoStack(Node &node, Value stack, Value item, const Dim &position);

/// Returns `sequence`, which is a stack or a list, with `item` appended.
OnnxValue append(Node &node, OnnxValue sequence, Value item);

} // namespace dropforge

#endif
