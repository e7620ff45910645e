// Calls of functions: a model's own, and those by which the ONNX library defines an op.

#ifndef DROPFORGE_LIB_ONNX_FILE_INLINEFUNCTIONS_H
#define DROPFORGE_LIB_ONNX_FILE_INLINEFUNCTIONS_H

#include "dropforge/IR/Support.h"

#include <onnx/onnx_pb.h>

namespace dropforge {

/// Functions and unrolled loops can multiply a small file's nodes without end.
constexpr int64_t mostExpandedNodes = 2'000'000;

/// The nodes that stand for `call`. Each name of their own starts with `prefix`.
onnx::GraphProto instantiate(onnx::FunctionProto function, const onnx::NodeProto &call,
                             StringRef prefix);

/// Replaces each call of one of the model's functions by its nodes. Unlike the ONNX library's
/// inliner, this honours the defaults of attributes, and refuses recursion.
void inlineLocalFunctions(onnx::ModelProto &model, int opset);

} // namespace dropforge

#endif
