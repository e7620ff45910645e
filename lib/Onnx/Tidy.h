// What exporters and graph editors leave behind.

#ifndef DROPFORGE_LIB_ONNX_TIDY_H
#define DROPFORGE_LIB_ONNX_TIDY_H

#include "lib/Onnx/TensorReader.h"

namespace dropforge {

/// Drops the nodes that no output needs, repeated inputs, and trailing omitted
/// operands. Gives attributes their types, and makes sparse tensors dense.
void tidy(onnx::GraphProto &graph, TensorReader &tensors);

} // namespace dropforge

#endif
