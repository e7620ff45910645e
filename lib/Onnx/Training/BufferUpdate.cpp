#include "lib/Onnx/Training/BufferUpdate.h"

#include "lib/Onnx/Refusal.h"

namespace dropforge {

Outputs convertBufferUpdate(Node &node) {
  Value buffer = node.getInput(2);
  if (node.state.options.loss.empty())
    return {buffer};
  Value next = node.requireShape(node.graph.cast(node.getInput(1), getElementType(buffer)),
                                 getShape(buffer), "a buffer's next value must have its shape");
  StringRef name = node.getInputName(2);
  if (node.state.isInLoopOrBranch())
    refuse(DiagnosticCode::NotTrainable, "the buffer {0} cannot be updated in a loop or a branch",
           quote(name));
  if (node.state.variables.updated.contains(name))
    node.state.pendingStatistics[name] = next;
  return {next};
}

} // namespace dropforge
