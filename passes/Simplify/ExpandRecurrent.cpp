// Expands each `df.recurrent` that no library will run into `df.scan`s.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Recurrent.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "dropforge/IR/RecurrentScan.h"
#include "dropforge/IR/Target.h"
#include "dropforge/Passes/Passes.h"
#include "passes/Remarks.h"

namespace dropforge {

#define GEN_PASS_DEF_EXPANDRECURRENT
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// The longest sequence that cuDNN's recurrent layers accept.
constexpr int64_t mostCudnnSteps = 65535;

/// Returns why cuDNN cannot run `layer`, or nothing if it can.
std::optional<StringRef> findCudnnObstacle(RecurrentOp layer) {
  Shape input = getShape(layer.getInput());
  // A call's gradient needs the reserve space of its one execution in the forward pass.
  if (!isa<func::FuncOp>(layer->getParentOp()))
    return "it is in a loop or a branch";
  if (getElementType(layer.getInput()).isBF16())
    return "its type is bfloat16";
  if (isKnownLess(mostCudnnSteps, input[0]))
    return "its sequence is too long";
  if (input[2] == 0 || getShape(layer.getRecurrence()).back() == 0)
    return "its input or its state has no features";
  return std::nullopt;
}

/// Adds a shape check that the sequence is short enough for cuDNN, unless that is known.
void requireCudnnLength(RecurrentOp layer) {
  Dim steps = getShape(layer.getInput()).front();
  if (isKnownLessOrEqual(steps, mostCudnnSteps))
    return;
  OpBuilder builder(layer);
  RequireOp::create(builder, layer.getLoc(), Predicate::Le,
                    builder.getAttr<DimsAttr>(Shape{steps, mostCudnnSteps}),
                    "cuDNN takes no longer sequence, unless its length is fixed at compile time");
}

/// Replaces `op` with a constant if it computes a small tensor from constants, as the importer does
/// for its own ops. `--df-fold-constants` would leave a zero initial state as a broadcast, which
/// costs a launch in each run.
void foldIfSmall(Operation *op) {
  constexpr int64_t mostElements = 64;
  if (op->getNumResults() != 1 || op->getNumOperands() == 0 ||
      getElementCount(op->getResult(0)).getStatic().value_or(INT64_MAX) > mostElements ||
      !getStatic(getShape(op->getResult(0))))
    return;
  SmallVector<HostTensor> operands;
  for (Value operand : op->getOperands()) {
    std::optional<HostTensor> constant = matchConstant(operand);
    if (!constant)
      return;
    operands.push_back(*constant);
  }
  OpBuilder builder(op);
  if (std::optional<HostTensor> result = evaluate(op, operands))
    op->getResult(0).replaceAllUsesWith(GraphBuilder(builder, op->getLoc()).constant(*result));
}

void expand(RecurrentOp layer) {
  OpBuilder builder(layer->getContext());
  builder.setInsertionPointAfter(layer);
  GraphBuilder graph(builder, layer.getLoc());
  SmallVector<Value> results =
      buildRecurrentScan(graph, {layer.getCell(), layer.getInput(), layer.getWeights(),
                                 layer.getRecurrence(), layer.getBiases(), layer.getInitial()});
  // From `[steps, directions, batch, hidden]` to `[steps, batch, directions*hidden]`.
  results.front() = graph.flattenFrom(graph.moveAxis(results.front(), 1, 2), 2);
  layer->replaceAllUsesWith(results);
  for (Operation &op :
       llvm::make_range(std::next(layer->getIterator()), builder.getInsertionPoint()))
    foldIfSmall(&op);
  layer.erase();
}

struct ExpandRecurrent : impl::ExpandRecurrentBase<ExpandRecurrent> {
  void runOnOperation() override {
    bool hasCudnn = getTarget(getOperation()).isGpu();
    getOperation().walk([&](RecurrentOp layer) {
      if (hasCudnn) {
        std::optional<StringRef> obstacle = findCudnnObstacle(layer);
        if (!obstacle)
          return requireCudnnLength(layer);
        remark(layer, [&] { return "this layer does not use cuDNN, since " + obstacle->str(); });
      }
      expand(layer);
      ++numExpanded;
    });
  }
};

} // namespace
} // namespace dropforge
