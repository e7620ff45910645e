#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/Passes/Passes.h"
#include "mlir/Transforms/RegionUtils.h"

namespace dropforge {

#define GEN_PASS_DEF_OUTLINELOOPS
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// An op after a guard or a binding may depend on it, and stays.
void hoistInvariants(ScanOp scan) {
  if (getShape(scan.getResult(0)).front().isDataDependent())
    return;
  auto isOutside = [&](Value value) { return value.getParentBlock() != scan.getBody(); };
  for (Operation &op : llvm::make_early_inc_range(scan.getBody()->without_terminator())) {
    if (!isPure(&op))
      return;
    if (llvm::all_of(op.getOperands(), isOutside))
      op.moveBefore(scan);
  }
}

/// What a kernel computes more cheaply than it reads.
bool isCheap(Operation *op) {
  return isa<BroadcastOp, DimOp, IotaOp>(op) ||
         (isa<ConstantOp>(op) && getElementCount(op->getResult(0)) == 1);
}

void outline(Operation *loop, SymbolTable &functions) {
  IRRewriter rewriter(loop);
  Region &body = loop->getRegion(0);
  SmallVector<Value> shared = makeRegionIsolatedFromAbove(rewriter, body, isCheap);
  Operation *yield = body.front().getTerminator();
  auto step = func::FuncOp::create(
      loop->getLoc(), "step",
      rewriter.getFunctionType(body.getArgumentTypes(), yield->getOperandTypes()));
  step.setPrivate();
  functions.insert(step, loop->getParentOfType<func::FuncOp>()->getIterator());
  step.getBody().takeBody(body);
  rewriter.setInsertionPoint(yield);
  rewriter.replaceOpWithNewOp<func::ReturnOp>(yield, yield->getOperands());

  SmallVector<Value> inputs = loop->getOperands();
  inputs.append(shared);
  rewriter.setInsertionPoint(loop);
  if (auto scan = dyn_cast<ScanOp>(loop))
    rewriter.replaceOpWithNewOp<OutlinedScanOp>(scan, scan.getResultTypes(), step.getName(), inputs,
                                                scan.getCarried(), shared.size(), scan.getReverse(),
                                                nullptr);
  else
    rewriter.replaceOpWithNewOp<OutlinedWhileOp>(
        loop, loop->getResultTypes(), step.getName(), inputs, shared.size(),
        cast<WhileOp>(loop).getSizes(), cast<WhileOp>(loop).getFinals(), nullptr);
}

struct OutlineLoops : impl::OutlineLoopsBase<OutlineLoops> {
  void runOnOperation() override {
    SymbolTable functions(getOperation());
    getOperation().walk([&](Operation *op) {
      if (auto scan = dyn_cast<ScanOp>(op))
        hoistInvariants(scan);
      if (isa<ScanOp, WhileOp>(op))
        outline(op, functions);
    });
  }
};

} // namespace
} // namespace dropforge
