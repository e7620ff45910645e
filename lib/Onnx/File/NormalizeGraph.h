// What exporters and graph editors leave behind.

#ifndef DROPFORGE_LIB_ONNX_FILE_NORMALIZEGRAPH_H
#define DROPFORGE_LIB_ONNX_FILE_NORMALIZEGRAPH_H

#include "lib/Onnx/File/TensorReader.h"

namespace dropforge {

/// Drops the nodes that no output needs, repeated inputs, and trailing omitted
/// operands. Gives attributes their types, and makes sparse tensors dense.
void tidy(onnx::GraphProto &graph, TensorReader &tensors);

} // namespace dropforge

#endif
