// `--df-lower-gpu-ops`: converts the ops of the `gpu` dialect to NVVM, and math functions that have
// no instruction to calls into NVIDIA's libdevice.

#include "codegen/Dialects.h"
#include "dropforge/Codegen/Passes.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Transforms/DialectConversion.h"

namespace dropforge {

using namespace mlir;

#define GEN_PASS_DEF_LOWERGPUOPS
#include "dropforge/Codegen/Passes.h.inc"

namespace {

/// Whether this pass leaves `op` alone. The math ops that are listed become LLVM intrinsics later.
/// MLIR's patterns would make libdevice calls of them too, and then every model would need it.
bool isLegal(Operation *op) {
  if (isa<gpu::GPUModuleOp, math::AbsFOp, math::CeilOp, math::CopySignOp, math::FloorOp,
          math::FmaOp, math::SqrtOp, math::CountLeadingZerosOp, math::CountTrailingZerosOp>(op))
    return true;
  return !isa<gpu::GPUDialect, math::MathDialect>(op->getDialect()) && !isa<arith::RemFOp>(op);
}

struct LowerGpuOps : impl::LowerGpuOpsBase<LowerGpuOps> {
  void runOnOperation() override {
    for (auto kernels : getOperation().getOps<gpu::GPUModuleOp>()) {
      LLVMTypeConverter converter(&getContext());
      RewritePatternSet patterns(&getContext());
      populateGpuToNVVMConversionPatterns(converter, patterns);
      ConversionTarget target(getContext());
      target.markUnknownOpDynamicallyLegal(isLegal);
      if (failed(applyFullConversion(kernels, target, std::move(patterns))))
        return signalPassFailure();
    }
  }
};

} // namespace
} // namespace dropforge
