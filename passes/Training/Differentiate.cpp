// Turns `@loss` into `@backward`, by backpropagating from the loss to each parameter.

#include "dropforge/IR/Diagnostics.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Training.h"
#include "passes/Training/ConditionalParameters.h"
#include "passes/Training/Gradients/Backpropagation.h"

namespace dropforge {

#define GEN_PASS_DEF_DIFFERENTIATE
#include "dropforge/Passes/Training.h.inc"

namespace {

/// Finds the op to blame for a parameter without a gradient: the one nearest to its `reads` that
/// passes no gradient back. Returns null if there is none, as when the loss ignores the parameter.
Operation *findGradientBlocker(ValueRange reads) {
  SetVector<Operation *> dependents;
  for (Value read : reads)
    dependents.insert_range(read.getUsers());
  for (size_t next = 0; next < dependents.size(); ++next) {
    Operation *op = dependents[next];
    auto unary = dyn_cast<UnaryOp>(op);
    bool isStepFunction = unary && llvm::is_contained({UnaryKind::Floor, UnaryKind::Ceil,
                                                       UnaryKind::Round, UnaryKind::Sign},
                                                      unary.getKind());
    if (isStepFunction || isa<DetachOp>(op) ||
        (op->getNumResults() > 0 && llvm::none_of(op->getResultTypes(), isWideFloat)))
      return op;
    dependents.insert_range(op->getUsers());
  }
  return nullptr;
}

/// Appends the backward pass to `function`, with a result for each parameter's pending gradient.
LogicalResult differentiate(ModuleOp module, func::FuncOp function) {
  if (function.getNumResults() == 0 || !isGraphTensor(function.getResultTypes()[0]) ||
      !getShape(function.getResultTypes()[0]).empty() || !isFloat(function.getResultTypes()[0]))
    return function.emitOpError("must return a floating-point scalar first");
  addConditionalResults(function);
  Block &body = function.front();
  auto ops = llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
  auto builder = OpBuilder::atBlockTerminator(&body);
  Backpropagation backward(builder);
  GraphBuilder &graph = backward.graph;

  DenseMap<StateAttr, SmallVector<Value>> reads;
  for (ReadOp read : body.getOps<ReadOp>())
    reads[read.getState()].push_back(read);
  auto parameters = getParameters(module);
  for (VariableOp parameter : parameters)
    for (Value read : reads[parameter.getState(Role::Value)])
      backward.addSource(read);
  Value loss = body.getTerminator()->getOperand(0);
  // The seed is a setting and not 1, so that the runtime can weight a micro-batch by its share.
  backward.add(loss, graph.cast(graph.setting("loss_scale"), getElementType(loss)));
  if (failed(backward.run(ops)))
    return failure();

  SmallVector<Result> results = getResults(function);
  for (VariableOp parameter : parameters) {
    ArrayRef<Value> own = reads[parameter.getState(Role::Value)];
    Value sum;
    for (Value read : own)
      if (Value gradient = backward.get(read))
        sum = sum ? graph.add(sum, gradient) : gradient;
    if (Operation *blocker = sum ? nullptr : findGradientBlocker(own))
      return emitError(blocker->getLoc())
             << DiagnosticCode::NotTrainable << "this op has no gradient, and the parameter "
             << quote(parameter.getName()) << " reaches the loss only through such ops; add "
             << FixIt(OptionId::freeze, parameter.getName().str());
    if (!sum)
      sum = graph.broadcast(graph.scalar(0, getElementTypeOrSelf(parameter.getType())),
                            getShape(parameter.getType()));
    results.push_back(Result::written(sum, parameter.getState(Role::Pending)));
  }
  setResults(function, results);
  function.setName(backwardName);
  eraseDeadOps(body);
  return success();
}

struct Differentiate : impl::DifferentiateBase<Differentiate> {
  void runOnOperation() override {
    func::FuncOp function = findTrainingFunction(getOperation(), lossName);
    if (!function)
      return;
    if (failed(differentiate(getOperation(), function)))
      return signalPassFailure();
    numGradients += getParameters(getOperation()).size();
    numConditional += findConditionalParameters(function).size();
  }
};

} // namespace
} // namespace dropforge
