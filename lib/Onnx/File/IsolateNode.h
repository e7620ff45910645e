// Cuts a model down to one of its nodes, so that importing it says whether that node is supported.

#ifndef DROPFORGE_LIB_ONNX_FILE_ISOLATENODE_H
#define DROPFORGE_LIB_ONNX_FILE_ISOLATENODE_H

#include <onnx/onnx_pb.h>

namespace dropforge {

/// Replaces `graph` with one that computes only the outputs of its node at `position`. The graph
/// inputs, initializers and Constant nodes that the node reads stay as they are. Any other tensor
/// that it reads becomes a graph input, of the type that the file records for it.
void isolateNode(onnx::GraphProto &graph, size_t position);

} // namespace dropforge

#endif
