// Turns each loop's body into a function, so that fusion and the memory plan need not know of
// loops.

#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/Passes/Passes.h"
#include "mlir/Transforms/RegionUtils.h"

namespace dropforge {

#define GEN_PASS_DEF_OUTLINELOOPS
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Moves the loop-invariant ops of `scan` before it, and returns their number. It stops at the
/// first shape check or binding, since only their order says that later ops depend on them.
int64_t hoistInvariants(ScanOp scan) {
  // A scan of data-dependent length may stand for a branch that is not taken, whose ops must not
  // run.
  if (getShape(scan.getResults().back()).front().isDataDependent())
    return 0;
  auto isOutside = [&](Value value) { return value.getParentBlock() != scan.getBody(); };
  int64_t count = 0;
  for (Operation &op : llvm::make_early_inc_range(scan.getBody()->without_terminator())) {
    if (!isPure(&op))
      break;
    if (llvm::all_of(op.getOperands(), isOutside)) {
      op.moveBefore(scan);
      ++count;
    }
  }
  return count;
}

/// Whether a kernel computes `op` more cheaply than it would read its result. Such an op is copied
/// into the loop's function, where it can fuse.
bool isCheap(Operation *op) {
  return isa<BroadcastOp, DimOp, IotaOp>(op) ||
         (isa<ConstantOp>(op) && getElementCount(op->getResult(0)) == 1);
}

/// Moves the body of `loop` into a new private function. The values that the body reads from
/// outside become the last arguments of that function, and the loop's `shared` inputs.
void outline(Operation *loop, SymbolTable &functions) {
  IRRewriter rewriter(loop);
  Region &body = loop->getRegion(0);
  SmallVector<Value> shared = makeRegionIsolatedFromAbove(rewriter, body, isCheap);
  Operation *yield = body.front().getTerminator();
  auto step = func::FuncOp::create(
      loop->getLoc(), "step",
      rewriter.getFunctionType(body.getArgumentTypes(), yield->getOperandTypes()));
  step.setPrivate();
  if (isInVariant(loop))
    step->setAttr(variantAttrName, rewriter.getUnitAttr());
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
                                                scan.getInPlace(), nullptr);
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
        numHoisted += hoistInvariants(scan);
      if (isa<ScanOp, WhileOp>(op)) {
        outline(op, functions);
        ++numOutlined;
      }
    });
  }
};

} // namespace
} // namespace dropforge
