#include "lib/Onnx/LoadedModel.h"

#include "lib/Onnx/File/GraphUtils.h"
#include "lib/Onnx/File/InlineFunctions.h"
#include "lib/Onnx/File/IsolateNode.h"
#include "lib/Onnx/File/NormalizeGraph.h"
#include "lib/Onnx/File/ParseModel.h"
#include "lib/Onnx/OpRegistry.h"
#include "lib/Onnx/Refusal.h"

namespace dropforge {

/// Refuses a node whose op is missing. That answer needs no types, which a file often lacks.
static void refuseIfMissing(MLIRContext *context, const onnx::ModelProto &model,
                            const Opsets &opsets, const onnx::NodeProto &node) {
  bool callsFunction = llvm::any_of(model.functions(), [&](const onnx::FunctionProto &function) {
    return function.name() == node.op_type() && function.domain() == node.domain();
  });
  if (callsFunction)
    return;
  auto found = OpRegistry::get().lookUp(node, opsets);
  if (const auto *missing = std::get_if<MissingOp>(&found)) {
    emitError(getNodeLocation(context, getName(node), node.op_type()))
        << missing->code << missing->description << " is not supported";
    throw AlreadyReported();
  }
}

LoadedModel::LoadedModel(MLIRContext *context, const OnnxSource &source,
                         const ImportOptions &options, std::optional<size_t> onlyNode)
    : proto(parseModel(source.contents, source.syntax)), opsets(proto),
      tensors(context, source.folder) {
  checkOptionNames(proto.graph(), options);
  if (onlyNode && *onlyNode < size_t(proto.graph().node_size()))
    refuseIfMissing(context, proto, opsets, proto.graph().node(int(*onlyNode)));
  if (onlyNode)
    isolateNode(*proto.mutable_graph(), *onlyNode);
  if (proto.graph().output().empty())
    refuse("the model has no outputs");
  inlineLocalFunctions(proto, opsets);
  normalizeGraph(*proto.mutable_graph(), tensors);
  refuseMissingOps(proto.graph(), opsets);
  insertedDropouts = InsertedDropouts(proto.graph(), options.insertDropout);
  signature = readSignature(context, proto, tensors, options);
  states = findStatePairs(proto.graph(), signature, options.state);
  onlyVariant.isOnly = options.ranks.empty();
  onlyVariant.taken.insert(options.ranks.begin(), options.ranks.end());
}

} // namespace dropforge
