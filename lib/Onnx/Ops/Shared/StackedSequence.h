// Operations on a sequence that is stored as a stack, the form that serves when the length or a
// position is known only at run time. RaggedAxes.h describes its layout.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_STACKEDSEQUENCE_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_STACKEDSEQUENCE_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// Converts a list of one or more tensors to a stack. Any other value is returned unchanged, even
/// an empty list, whose items have no type yet.
OnnxValue toStack(Node &node, const OnnxValue &value);

/// An empty stack for items like those of `stack`. Each size for which `isUnknown` holds is 0.
OnnxValue makeEmptyStack(GraphBuilder &graph, const OnnxValue &stack,
                         function_ref<bool(const Dim &)> isUnknown);

// In these, `position` counts from the start, and the caller has checked it.

Value getItem(Node &node, const OnnxValue &stack, const Dim &position);
OnnxValue insertItem(Node &node, OnnxValue stack, Value item, const Dim &position);
OnnxValue eraseItem(Node &node, const OnnxValue &stack, const Dim &position);

/// Requires the items to have one shape, and returns them along a new first axis.
Value stackItems(Node &node, const OnnxValue &stack);
/// Requires the items' shapes to match off `axis`, and joins them along it.
Value concatItems(Node &node, const OnnxValue &stack, int64_t axis);

/// Returns `rows` with the `inserted` ones before the one at `position`.
Value insertRows(GraphBuilder &graph, Value rows, Value inserted, const Dim &position);

} // namespace dropforge

#endif
