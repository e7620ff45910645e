#include "lib/Onnx/LoadedModel.h"

#include "lib/Onnx/File/InlineFunctions.h"
#include "lib/Onnx/File/IsolateNode.h"
#include "lib/Onnx/File/NormalizeGraph.h"
#include "lib/Onnx/File/ParseModel.h"
#include "lib/Onnx/OpRegistry.h"
#include "lib/Onnx/Refusal.h"

namespace dropforge {

LoadedModel::LoadedModel(MLIRContext *context, const OnnxSource &source,
                         const ImportOptions &options, std::optional<size_t> onlyNode)
    : proto(parseModel(source.contents, source.syntax)), opsets(proto),
      tensors(context, source.folder) {
  checkOptionNames(proto.graph(), options);
  if (onlyNode)
    isolateNode(*proto.mutable_graph(), *onlyNode);
  if (proto.graph().output().empty())
    refuse("the model has no outputs");
  inlineLocalFunctions(proto, opsets);
  normalizeGraph(*proto.mutable_graph(), tensors);
  refuseMissingOps(proto.graph(), opsets);
  signature = readSignature(context, proto, tensors, options);
}

} // namespace dropforge
