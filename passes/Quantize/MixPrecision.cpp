// Mixed precision: makes matmuls and convolutions of float32 read half precision.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_MIXPRECISION
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Whether `op` multiplies floats, as opposed to the codes of a quantised model.
bool multipliesFloat32(Operation *op) {
  return !op->hasAttr("exact") && !op->hasAttr("packed") &&
         llvm::all_of(op->getOperands(),
                      [](Value operand) { return getElementType(operand).isF32(); });
}

struct MixPrecision : impl::MixPrecisionBase<MixPrecision> {
  using Base::Base;

  void runOnOperation() override {
    bool isGpu = getTarget(getOperation()).isGpu();
    getOperation().walk([&](Operation *op) {
      bool hasKernel =
          isa<MatMulOp, ConvOp>(op) || (isGpu && isa<ConvTransposeOp, FilterGradientOp>(op));
      if (!hasKernel || !multipliesFloat32(op))
        return;
      OpBuilder builder(op);
      GraphBuilder graph(builder, op->getLoc());
      Type half = float16 ? builder.getF16Type() : builder.getBF16Type();
      for (OpOperand &operand : op->getOpOperands())
        operand.set(graph.cast(operand.get(), half));
      ++numProducts;
      // NVIDIA's libraries sum in float32 too, but give a result of their operands' type.
      if (isGpu) {
        Value result = op->getResult(0);
        result.setType(getTensorType(getShape(result), half));
        builder.setInsertionPointAfter(op);
        Value wide = graph.cast(result, builder.getF32Type());
        result.replaceAllUsesExcept(wide, wide.getDefiningOp());
      }
    });
  }
};

} // namespace
} // namespace dropforge
