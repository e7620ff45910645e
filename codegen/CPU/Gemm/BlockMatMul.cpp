// The CPU's schedule for `df.block_matmul`.

#include "codegen/CPU/Gemm/BlockMatMul.h"

#include "codegen/CPU/Convolution.h"
#include "codegen/CPU/Gemm/BlockedGemm.h"
#include "codegen/CPU/Gemm/MatMulAndConv.h"

namespace dropforge {

Value readParameter(KernelBuilder &builder, Value parameter, ArrayRef<Dim> index,
                    const Lanes &lanes) {
  Value vector =
      ElementEmitter(builder, lanes).emit(parameter, index.take_front(getRank(parameter)));
  return Arithmetic(builder, getElementType(parameter)).cast(vector, builder.getF32Type());
}

static void scheduleBlockMatMul(KernelBuilder &builder, BlockMatMulOp op) {
  auto *create =
      op.getLhsScaleAndSum().empty() ? createDequantizingMultiplier : createBlockDotMultiplier;
  withMatMulGemm(builder, op, op.getMicrokernelAttr(),
                 [&](const Gemm &gemm) { emitBlockedGemm(*create(builder, gemm)); });
}

static const RegisterSchedule<BlockMatMulOp> blockMatMulSchedule({
    .emit = scheduleBlockMatMul,
    .verify =
        [](BlockMatMulOp op, const Target &target) {
          MicroKernelAttr kind = op.getMicrokernelAttr();
          return failure(failed(verifyOnCpu(op, target)) ||
                         failed(verifyPacked(op, kind != nullptr)) ||
                         failed(verifyDepth(op, kind, getShape(op.getLhs()).back())));
        },
    .countMultiplyAdds = [](BlockMatMulOp op) -> MultiplyAdds {
      return {getElementCount(op), getShape(op.getLhs()).back()};
    },
});

} // namespace dropforge
