// Parses a file's bytes into a ModelProto, and explains what is wrong with bytes that are not one.

#ifndef DROPFORGE_LIB_ONNX_FILE_PARSEMODEL_H
#define DROPFORGE_LIB_ONNX_FILE_PARSEMODEL_H

#include "dropforge/Onnx/Import.h"

#include <onnx/onnx_pb.h>

namespace dropforge {

/// Parses a model whose subgraphs nest no deeper than the limit, so that later walks may recurse.
/// Anything else is refused, with a guess at what kind of file it is.
onnx::ModelProto parseModel(StringRef contents, OnnxSyntax syntax);

} // namespace dropforge

#endif
