#include "lib/Onnx/ImportState.h"

#include "dropforge/IR/Ops/Random.h"

namespace dropforge {

Value ImportState::getKey() {
  Type keyType = KeyType::get(graph.builder.getContext());
  if (body.args_empty() || body.getArguments().back().getType() != keyType)
    body.addArgument(keyType, graph.builder.getUnknownLoc());
  return body.getArguments().back();
}

void ImportState::noteIfLeftOn(DropoutOp dropout) {
  if (fileDecidesDropout() && dropout.isActive(Mode::Inference))
    leftInTrainingMode["dropout"].push_back(dropout.getLoc());
}

} // namespace dropforge
