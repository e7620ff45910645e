#include "lib/Onnx/Ops/Shared/Subgraph.h"

#include "llvm/Support/SaveAndRestore.h"

namespace dropforge {

Outputs importBody(Node &node, StringRef name, ArrayRef<OnnxValue> inputs, size_t outputCount) {
  Outputs outputs = node.state.importer.importSubgraph(node.getGraph(name), inputs);
  if (outputs.size() != outputCount)
    refuse("its '{0}' must have {1} outputs, but has {2}", name, outputCount, outputs.size());
  return outputs;
}

Outputs importIteration(Node &node, const Dim &iteration, ArrayRef<OnnxValue> inputs,
                        size_t outputCount) {
  llvm::SaveAndRestore iterations(node.state.iterations);
  node.state.iterations.push_back(iteration);
  return importBody(node, "body", inputs, outputCount);
}

Value toCondition(Node &node, const OnnxValue &value) {
  if (value.kind != OnnxValue::Tensor || !isBool(value.tensor.getType()))
    refuse(DiagnosticCode::UnsupportedType, "a condition must be a boolean, but is {0}",
           value.kind == OnnxValue::Tensor ? getElementName(value.tensor.getType())
                                           : value.describe());
  return node.asScalar(value.tensor, "a condition");
}

} // namespace dropforge
