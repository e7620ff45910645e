// Makes the packing of each GEMM's right operand an explicit `df.pack`. A BLAS library packs inside
// each call. As an op, packing can be folded on a constant, hoisted out of a loop, or fused with
// the transpose before it.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_PACKOPERANDS
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// With fewer channels than this, one tap's stretch of the reduction depth K is too short to pay
/// for computing its address.
constexpr int64_t fewChannels = 16;

/// Rewrites one op to read a packed operand.
class Packer {
public:
  Packer(Operation *op, const Target &target)
      : rewriter(op), graph(rewriter, op->getLoc()), target(target) {}

  void pack(MatMulOp op) { replaceWithMatMul(op, op.getLhs(), op.getRhs()); }

  /// For the GEMM, each group's filter is a matrix with a row for each tap and input channel.
  void pack(ConvOp op) {
    WindowAttr window = op.getWindow();
    auto groups = int64_t(op.getGroups());
    Shape filter = getShape(op.getFilter());
    Dim depth = product(ArrayRef(filter).drop_back()), outputs = filter.back();
    if (groups == 1 && window.getTapCount() == 1 && !window.isPadded() &&
        llvm::product_of(window.getStride()) == 1)
      return replaceWithMatMul(op, op.getInput(), graph.reshape(op.getFilter(), {depth, outputs}));

    padFewChannels(op);
    Value byGroup = graph.reshape(op.getFilter(), {depth, groups, floorDiv(outputs, groups)});
    op.getFilterMutable().assign(packMatrix(graph.transpose(byGroup, {1, 0, 2})));
    op.setPacked(true);
  }

  /// With few channels, moves the padding of the last spatial axis into an explicit `df.pad`. All
  /// the taps in a row of the window are then contiguous, and the GEMM reads them as one stretch.
  template <typename Op>
  void padFewChannels(Op op) {
    if (op.getGroups() != 1 || !isKnownLess(getShape(op.getInput()).back(), fewChannels))
      return;
    WindowAttr window = op.getWindow();
    Shape low(window.getLow()), high(window.getHigh());
    Shape before(window.getRank() + 2), after(window.getRank() + 2);
    std::swap(before[window.getRank()], low.back());
    std::swap(after[window.getRank()], high.back());
    op.getInputMutable().assign(graph.pad(op.getInput(), before, after));
    op.setWindowAttr(window.withPadding(low, high));
  }

private:
  Value packMatrix(Value matrix) {
    return graph.pack(matrix,
                      target.choosePanelWidth(getShape(matrix).back(), getElementType(matrix)));
  }

  void replaceWithMatMul(Operation *op, Value lhs, Value rhs) {
    rewriter.replaceOpWithNewOp<MatMulOp>(op, op->getResultTypes()[0], lhs, packMatrix(rhs),
                                          /*packed=*/true);
  }

  IRRewriter rewriter;
  GraphBuilder graph;
  const Target &target;
};

struct PackOperands : impl::PackOperandsBase<PackOperands> {
  void runOnOperation() override {
    Target target = getTarget(getOperation());
    getOperation().walk([&](Operation *op) {
      if (auto matmul = dyn_cast<MatMulOp>(op); matmul && !matmul.getPacked()) {
        Packer(op, target).pack(matmul);
        ++numMatMuls;
      } else if (auto conv = dyn_cast<ConvOp>(op); conv && !conv.getPacked() && conv.isGemm()) {
        Packer(op, target).pack(conv);
        ++numConvs;
      } else if (auto gradient = dyn_cast<FilterGradientOp>(op)) {
        Packer(op, target).padFewChannels(gradient);
      }
    });
  }
};

} // namespace
} // namespace dropforge
