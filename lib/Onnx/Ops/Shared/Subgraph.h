// Imports the subgraphs of If, Loop and Scan.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_SUBGRAPH_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_SUBGRAPH_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// Imports the subgraph in the attribute `name` at the insertion point, and returns its outputs, of
/// which there must be `outputCount`.
Outputs importBody(Node &node, StringRef name, ArrayRef<OnnxValue> inputs, size_t outputCount);

/// Imports the subgraph "body" as the body of a loop op. `iteration` is the symbol for the number
/// of the current iteration, which makes the body's random ops draw new numbers in each.
Outputs importIteration(Node &node, const Dim &iteration, ArrayRef<OnnxValue> inputs,
                        size_t outputCount);

/// Requires `value` to be one boolean, and returns it as a tensor of rank 0.
Value toCondition(Node &node, const OnnxValue &value);

} // namespace dropforge

#endif
