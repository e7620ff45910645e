#include "dropforge/Passes/Passes.h"
#include "mlir/Transforms/RegionUtils.h"

namespace dropforge {

#define GEN_PASS_DEF_OUTLINESCANS
#include "dropforge/Passes/Passes.h.inc"

namespace {

void hoistInvariants(ScanOp scan) {
  auto isOutside = [&](Value value) { return value.getParentBlock() != scan.getBody(); };
  for (Operation &op : llvm::make_early_inc_range(scan.getBody()->without_terminator()))
    if (isPure(&op) && llvm::all_of(op.getOperands(), isOutside))
      op.moveBefore(scan);
}

/// What a kernel computes more cheaply than it reads.
bool isCheap(Operation *op) {
  return isa<BroadcastOp, DimOp, IotaOp>(op) ||
         (isa<ConstantOp>(op) && getElementCount(op->getResult(0)) == 1);
}

void outline(ScanOp scan, SymbolTable &functions) {
  hoistInvariants(scan);
  IRRewriter rewriter(scan);
  SmallVector<Value> shared = makeRegionIsolatedFromAbove(rewriter, scan.getBodyRegion(), isCheap);
  Operation *yield = scan.getBody()->getTerminator();

  auto step = func::FuncOp::create(
      scan.getLoc(), "step",
      rewriter.getFunctionType(scan.getBody()->getArgumentTypes(), yield->getOperandTypes()));
  step.setPrivate();
  functions.insert(step, scan->getParentOfType<func::FuncOp>()->getIterator());
  step.getBody().takeBody(scan.getBodyRegion());
  rewriter.setInsertionPoint(yield);
  rewriter.replaceOpWithNewOp<func::ReturnOp>(yield, yield->getOperands());

  SmallVector<Value> inputs = scan.getInputs();
  inputs.append(shared);
  rewriter.setInsertionPoint(scan);
  rewriter.replaceOpWithNewOp<RepeatOp>(scan, scan.getResultTypes(), step.getName(), inputs,
                                        scan.getCarried(), shared.size(), scan.getReverse(),
                                        nullptr);
}

struct OutlineScans : impl::OutlineScansBase<OutlineScans> {
  void runOnOperation() override {
    SymbolTable functions(getOperation());
    getOperation().walk([&](ScanOp scan) { outline(scan, functions); });
  }
};

} // namespace
} // namespace dropforge
