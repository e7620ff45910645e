#include "passes/Training/Gradients/Backpropagation.h"

#include "dropforge/IR/Diagnostics.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/Quantize.h"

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
  // The forward sweep: an op is active if it or its body reads an active value.
  SmallVector<Operation *> activeOps;
  auto isActive = std::bind_front(&Backpropagation::needs, this);
  for (Operation *op : ops)
    if (!isa<DetachOp>(op) && (llvm::any_of(op->getOperands(), isActive) ||
                               llvm::any_of(getCapturedValues(op), isActive))) {
      // Other integers, such as indices, have no gradient by nature. Codes stand for floats that
      // do.
      if (isa<RoundSaturateOp>(op))
        return emitError(op->getLoc()) << DiagnosticCode::NotTrainable
                                       << "a trained parameter lies before this quantisation, and "
                                          "its gradient would be lost in "
                                       << "the integer ops that follow; train the float model or "
                                          "its QDQ form, or leave out what lies before with "
                                       << FixIt(OptionId::freeze);
      activeOps.push_back(op);
      for (Value result : op->getResults())
        addSource(result);
    }

  // The reverse sweep: all readers of an op come before it, so its results' gradients are complete.
  for (Operation *op : llvm::reverse(activeOps)) {
    if (llvm::none_of(op->getResults(), [&](Value result) { return bool(get(result)); }))
      continue;
    auto differentiable = dyn_cast<DifferentiableOpInterface>(op);
    if (!differentiable || op->hasAttr("packed") || op->hasAttr("in_place"))
      return op->emitOpError("lies between a parameter and the loss, but has no gradient");
    graph.location = op->getLoc();
    if (failed(differentiable.propagate(*this)))
      return failure();
  }
  return success();
}

} // namespace dropforge
