// Which ONNX ops are supported, and by which converter.

#ifndef DROPFORGE_LIB_ONNX_OPREGISTRY_H
#define DROPFORGE_LIB_ONNX_OPREGISTRY_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// Lists every op of the graph that has no converter.
void refuseMissingOps(const onnx::GraphProto &graph, int opset);

/// Null if the node's form of its op is not supported.
const onnx::OpSchema *findSchema(const onnx::NodeProto &node, int opset);
/// The ONNX library no longer has these. Null for any other op.
const onnx::OpSchema *findWithdrawnSchema(StringRef op);

/// Null for an op that is imported through its schema's function body.
Converter getConverter(const onnx::NodeProto &node);

} // namespace dropforge

#endif
