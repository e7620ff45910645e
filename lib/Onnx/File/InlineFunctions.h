// Inlining of ONNX functions: a model's local functions, and the function bodies by which the ONNX
// library defines some ops.

#ifndef DROPFORGE_LIB_ONNX_FILE_INLINEFUNCTIONS_H
#define DROPFORGE_LIB_ONNX_FILE_INLINEFUNCTIONS_H

#include "lib/Onnx/File/Opsets.h"

namespace dropforge {

/// The limit on the nodes that inlining or loop unrolling may produce. Both can grow a small file
/// exponentially.
constexpr int64_t mostExpandedNodes = 2'000'000;

/// Returns the body of `function` as the nodes that replace `call`, with the call's inputs, outputs
/// and attributes bound. The names of the body's own tensors and nodes get `prefix`.
onnx::GraphProto instantiateFunction(onnx::FunctionProto function, const onnx::NodeProto &call,
                                     StringRef prefix);

/// Replaces each call of one of the model's local functions with the function's nodes. A domain
/// that only a function imports is added to `opsets`, and to the model.
///
/// `onnx::inliner` cannot take its place, as of ONNX 1.21. It ignores the defaults of a function's
/// attributes, it recurses without a limit on a function that calls itself, and it has no limit on
/// the nodes that it makes. It also leaves a call in place if the function imports another opset
/// than the model, even where no op differs.
void inlineLocalFunctions(onnx::ModelProto &model, Opsets &opsets);

} // namespace dropforge

#endif
