// Splits a pool with a large window into one along the rows and one along the other axes.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Pool.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_SEPARATEPOOLS
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Compares the taps that are read for each output.
bool gainsFromSeparating(PoolOp op) {
  // Writing the intermediate image and reading it back takes as long as this many taps.
  constexpr int64_t costOfPass = 8;
  WindowAttr window = op.getWindow();
  int64_t across = window.getSize().back(), down = window.getTapCount() / across;
  // A mean in half precision would be rounded twice.
  bool isExact = op.getKind() == PoolKind::Max || getElementBytes(op.getType()) >= 4;
  return isExact && (down + costOfPass) * window.getStride().back() + across < down * across;
}

/// The part of `window` along its last axis, or along all the others.
WindowAttr takeAxes(WindowAttr window, bool keepsLast) {
  SmallVector<int64_t> size(window.getSize()), stride(window.getStride()),
      dilation(window.getDilation());
  Shape low(window.getLow()), high(window.getHigh());
  for (size_t axis : llvm::seq(size.size()))
    if ((axis + 1 == size.size()) != keepsLast) {
      size[axis] = stride[axis] = dilation[axis] = 1;
      low[axis] = high[axis] = 0;
    }
  return WindowAttr::get(window.getContext(), size, stride, dilation, low, high);
}

struct SeparatePools : impl::SeparatePoolsBase<SeparatePools> {
  void runOnOperation() override {
    getOperation().walk([&](PoolOp op) {
      if (!gainsFromSeparating(op))
        return;
      IRRewriter rewriter(op);
      Shape shape = getShape(op);
      size_t last = op.getWindow().getRank();
      shape[last] = getShape(op.getInput())[last];
      Value columns = PoolOp::create(
          rewriter, op.getLoc(), getTensorType(shape, getElementType(op)), op.getKind(),
          op.getInput(), takeAxes(op.getWindow(), /*keepsLast=*/false), op.getCeil());
      op.getInputMutable().assign(columns);
      op.setWindowAttr(takeAxes(op.getWindow(), /*keepsLast=*/true));
      ++numPools;
    });
  }
};

} // namespace
} // namespace dropforge
