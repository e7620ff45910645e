#include "passes/Training/Gradients/Backpropagation.h"

#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Loops.h"

#include "dropforge/Passes/Differentiable.cpp.inc"

namespace dropforge {

void Backpropagation::addSource(Value value) {
  if (isWideFloat(value.getType()))
    active.insert(value);
}

void Backpropagation::add(Value value, Value gradient) {
  assert(value.getType() == gradient.getType());
  Value &sum = gradients[value];
  sum = sum ? graph.add(sum, gradient) : gradient;
}

LogicalResult Backpropagation::run(ArrayRef<Operation *> ops) {
  SmallVector<Operation *> dependents;
  auto isActive = std::bind_front(&Backpropagation::needs, this);
  for (Operation *op : ops)
    if (!isa<DetachOp>(op) && (llvm::any_of(op->getOperands(), isActive) ||
                               llvm::any_of(getCapturedValues(op), isActive))) {
      dependents.push_back(op);
      for (Value result : op->getResults())
        addSource(result);
    }

  for (Operation *op : llvm::reverse(dependents)) {
    if (llvm::none_of(op->getResults(), [&](Value result) { return bool(get(result)); }))
      continue;
    auto differentiable = dyn_cast<DifferentiableOpInterface>(op);
    if (!differentiable || op->hasAttr("packed"))
      return op->emitOpError("lies between a parameter and the loss, but has no gradient");
    graph.location = op->getLoc();
    if (failed(differentiable.propagate(*this)))
      return failure();
  }
  return success();
}

} // namespace dropforge
