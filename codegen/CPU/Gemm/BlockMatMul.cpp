// The CPU's schedule for `df.block_matmul`.

#include "codegen/CPU/Gemm/BlockMatMul.h"

#include "codegen/CPU/Convolution.h"
#include "codegen/CPU/Gemm/BlockedGemm.h"
#include "codegen/CPU/Gemm/MatMulAndConv.h"
#include "codegen/CPU/Gemm/TransposedGemm.h"

namespace dropforge {

Value readParameter(KernelBuilder &builder, Value parameter, ArrayRef<Dim> index,
                    const Lanes &lanes) {
  Value vector =
      ElementEmitter(builder, lanes).emit(parameter, index.take_front(getRank(parameter)));
  return Arithmetic(builder, getElementType(parameter)).cast(vector, builder.getF32Type());
}

void prefetchParameters(KernelBuilder &builder, BlockMatMulOp op, const Dim &panel,
                        const Dim &block) {
  constexpr int64_t blocksAhead = 16;
  for (Value parameter : {Value(op.getScale()), Value(op.getZero())}) {
    Value buffer = builder.getBuffer(parameter);
    if (!buffer || getRank(parameter) == 0)
      continue;
    Shape shape = getShape(parameter);
    int64_t width = shape[2].getConstantTerm(),
            line = bufferAlignment / getElementBytes(parameter.getType());
    for (int64_t column = 0; column < width; column += line)
      builder.prefetch(buffer, (panel * shape[1] + block + blocksAhead) * width + column);
  }
}

static void scheduleBlockMatMul(KernelBuilder &builder, BlockMatMulOp op) {
  auto createDequantizer = [&](const Gemm &gemm) {
    return createDequantizingMultiplier(builder, gemm);
  };
  withMatMulGemm(builder, op, op.getMicrokernelAttr(), [&](const Gemm &gemm) {
    if (op.getTransposed())
      emitTransposedGemm(builder, gemm, createDequantizer);
    else if (op.getLhsScaleAndSum().empty())
      emitBlockedGemm(*createDequantizer(gemm));
    else
      emitBlockedGemm(*createBlockDotMultiplier(builder, gemm));
  });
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
