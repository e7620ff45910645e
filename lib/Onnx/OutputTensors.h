// The tensors through which a module gives a graph's outputs, which may be sequences or optionals.

#ifndef DROPFORGE_LIB_ONNX_OUTPUTTENSORS_H
#define DROPFORGE_LIB_ONNX_OUTPUTTENSORS_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/GraphBuilder.h"
#include "lib/Onnx/OnnxValue.h"
#include "onnx/onnx_pb.h"

namespace dropforge {

/// The results for the output `name`. Each item of a list becomes one, such as `boxes[0]`. A ragged
/// stack becomes two: all its items' elements in turn, and their shapes.
SmallVector<Result> toResults(GraphBuilder &graph, StringRef name, OnnxValue value);

/// Gives all `variants` the same results. A sequence may have one shape or a static length only at
/// the usual sizes, and then all give it in the ragged form. Erases each variant but the first for
/// which that is impossible.
void unifyResults(ArrayRef<func::FuncOp> variants, const onnx::GraphProto &graph);

} // namespace dropforge

#endif
