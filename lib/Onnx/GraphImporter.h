// The second half of an import: walks a loaded model's nodes in topological order, and builds one
// function from them.
//
// Each node is checked against its schema and handed to its converter. The ops that the converter
// built are then verified, and folded if they only compute shapes, so the next node already sees
// its inputs' exact types. The shapes that the file records for intermediate tensors are ignored.

#ifndef DROPFORGE_LIB_ONNX_GRAPHIMPORTER_H
#define DROPFORGE_LIB_ONNX_GRAPHIMPORTER_H

#include "lib/Onnx/LoadedModel.h"
#include "lib/Onnx/Shapes/Variant.h"

namespace dropforge {

/// The dropouts that a file writes as arithmetic on a random mask. It maps the last node of each to
/// the name of the dropout's input.
using MaskDropouts = DenseMap<const onnx::NodeProto *, std::string>;

struct ImportedGraph {
  func::FuncOp function;
  MaskDropouts maskDropouts;
};

/// Adds the model's graph to `module`, as the function `name`, and notes in `variant` what that
/// has assumed. A refusal leaves `module` unchanged.
ImportedGraph importGraph(ModuleOp module, StringRef name, LoadedModel &model,
                          const ImportOptions &options, Variant &variant);

/// Adds the model's graph to `module` as `@main`, without dropout and with BatchNorm's running
/// statistics, whatever the file says.
ImportedGraph importForInference(ModuleOp module, LoadedModel &model);

/// Makes a trial import, and has `tracer` follow the tensor named `loss` backwards through it.
/// `module` is left unchanged.
void traceGraph(ModuleOp module, LoadedModel &model, const ImportOptions &options, StringRef loss,
                UseTracer &tracer);

} // namespace dropforge

#endif
