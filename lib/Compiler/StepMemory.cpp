#include "lib/Compiler/StepMemory.h"

#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Training.h"

namespace dropforge {

StepMemory::StepMemory(ModuleOp module) : sizes(findTrainingFunction(module, backwardName)) {
  for (VariableOp variable : module.getOps<VariableOp>()) {
    int64_t bytes = variable.getInitial().getNumElements() * getElementBytes(variable.getType());
    variables += bytes;
    gradients += variable.getKind() == VariableKind::Parameter ? bytes : 0;
  }
  optimizer = gradients * (findTraining(module).getOptimizer() == Optimizer::Sgd ? 1 : 2);
  activations = measureArena(findTrainingFunction(module, backwardName));
}

/// Loops run one at a time, so their bodies share the space after the function's own slots.
int64_t StepMemory::measureArena(func::FuncOp function) {
  int64_t bytes = 0, forLoops = 0;
  for (const Dim &slot : function->getAttrOfType<DimsAttr>(slotsAttrName).getDims())
    bytes += std::max<int64_t>(sizes.evaluate(slot).value_or(0), 0);
  for (Operation &op : function.getOps()) {
    if (func::FuncOp body = getStep(&op))
      forLoops = std::max(forLoops, measureArena(body));
    for (OpResult result : op.getResults())
      isIncomplete |= writesBuffers(&op) && getPlace(result).getStorage() == Storage::Block;
  }
  return bytes + forLoops;
}

} // namespace dropforge
