// The walk over a model's graph.

#ifndef DROPFORGE_LIB_ONNX_GRAPHIMPORTER_H
#define DROPFORGE_LIB_ONNX_GRAPHIMPORTER_H

#include "dropforge/Onnx/Import.h"
#include "lib/Onnx/Training/ChooseParameters.h"

namespace dropforge {

/// Thrown after the diagnostic has been emitted.
struct AlreadyReported : std::exception {};

/// A model whose ops are all supported, with its initializers read.
struct LoadedModel {
  LoadedModel(MLIRContext *context, const OnnxSource &source, const ImportOptions &options);

  onnx::ModelProto proto;
  int opset;
  TensorReader tensors;
  Signature signature;
  Variables variables;
};

/// The last node of each dropout that the file spells with a random mask, and the tensor it drops.
using MaskDropouts = DenseMap<const onnx::NodeProto *, std::string>;

struct ImportedGraph {
  func::FuncOp function;
  MaskDropouts maskDropouts;
};

/// Adds the model's graph to `module`, as a function.
ImportedGraph importGraph(ModuleOp module, StringRef name, LoadedModel &model,
                          const ImportOptions &options);

/// Imports the graph on trial, and has `tracer` follow the tensor named `loss` back through it.
/// It leaves `module` as it was.
void traceGraph(ModuleOp module, LoadedModel &model, const ImportOptions &options, StringRef loss,
                UseTracer &tracer);

} // namespace dropforge

#endif
