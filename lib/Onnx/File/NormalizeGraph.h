// Removes the irregularities that exporters and graph editors leave in a file, so that the rest of
// the importer need not handle them.

#ifndef DROPFORGE_LIB_ONNX_FILE_NORMALIZEGRAPH_H
#define DROPFORGE_LIB_ONNX_FILE_NORMALIZEGRAPH_H

#include "lib/Onnx/File/TensorReader.h"

namespace dropforge {

/// Normalises `graph` and its subgraphs. It drops unused nodes, repeated graph inputs and trailing
/// omitted node inputs, gives untyped attributes their types, and makes sparse tensors dense.
void normalizeGraph(onnx::GraphProto &graph, TensorReader &tensors);

} // namespace dropforge

#endif
