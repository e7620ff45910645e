// Moves a slice of rows from a matmul's result to its left operand.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Training.h"

namespace dropforge {

#define GEN_PASS_DEF_HOISTSLICES
#include "dropforge/Passes/Training.h.inc"

namespace {

/// Whether `value` has one reader, and comes from a matmul through few elementwise ops, such as a
/// bias and a cap on the logits.
bool comesFromMatMul(Value value, int steps = 6) {
  Operation *op = value.hasOneUse() ? value.getDefiningOp() : nullptr;
  if (auto matmul = dyn_cast_or_null<MatMulOp>(op))
    return getRank(matmul.getRhs()) == 2;
  return steps > 0 && isa_and_nonnull<UnaryOp, BinaryOp, CastOp>(op) &&
         llvm::any_of(op->getOperands(),
                      [&](Value operand) { return comesFromMatMul(operand, steps - 1); });
}

/// Builds the rows of `value` that `slice` would take.
Value takeRows(GraphBuilder &graph, Value value, SliceOp slice) {
  Shape shape = getShape(slice);
  shape.back() = getShape(value).back();
  if (auto broadcast = value.getDefiningOp<BroadcastOp>();
      broadcast && getRank(broadcast.getInput()) <= 1)
    return graph.broadcast(broadcast.getInput(), shape);
  if (!comesFromMatMul(value))
    return graph.slice(value, slice.getStart().getDims(), slice.getStep(), shape);
  Operation *op = value.getDefiningOp();
  SmallVector<Value> operands = op->getOperands();
  for (Value &operand : MutableArrayRef(operands).drop_back(isa<MatMulOp>(op)))
    operand = takeRows(graph, operand, slice);
  Operation *copy = graph.builder.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(getTensorType(shape, getElementType(value)));
  return copy->getResult(0);
}

struct HoistSlices : impl::HoistSlicesBase<HoistSlices> {
  void runOnOperation() override {
    func::FuncOp function = findTrainingFunction(getOperation(), lossName);
    if (!function)
      return;
    for (SliceOp slice : llvm::to_vector(function.getOps<SliceOp>())) {
      if (!comesFromMatMul(slice.getInput()) || slice.getStep().back() != 1 ||
          getShape(slice).back() != getShape(slice.getInput()).back())
        continue;
      IRRewriter rewriter(slice);
      GraphBuilder graph(rewriter, slice.getLoc());
      rewriter.replaceOp(slice, takeRows(graph, slice.getInput(), slice));
      ++numHoisted;
    }
    eraseDeadOps(function.front());
  }
};

} // namespace
} // namespace dropforge
