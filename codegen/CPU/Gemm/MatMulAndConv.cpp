// The CPU's schedules for `df.matmul` and `df.conv`, which describe each as a `Gemm`.

#include "codegen/CPU/Convolution.h"
#include "codegen/CPU/Gemm/BlockedGemm.h"
#include "codegen/CPU/Gemm/ImplicitIm2col.h"
#include "dropforge/IR/Ops/MatMul.h"

namespace dropforge {

static void scheduleMatMul(KernelBuilder &builder, MatMulOp op) {
  Shape shape = getShape(op);
  // B ends in `[micro-panels, K, NR]`. If it has no batch axes, all batches share it, and those of
  // A count as more rows of one GEMM.
  size_t batchRank = getRank(op.getRhs()) - 3;
  ArrayRef<Dim> batches = ArrayRef(shape).take_front(batchRank),
                rows = ArrayRef(shape).drop_front(batchRank).drop_back();

  auto getIndex = [&](const Dim &batch, const Dim &row, const Dim &last) {
    Shape index = delinearize(batch, batches);
    index.append(delinearize(row, rows));
    index.push_back(last);
    return index;
  };
  auto locateSegment = [&](const Dim &batch, const Dim &row,
                           const Dim &) -> MicroKernel::RowReader {
    return [&, batch, row](const Dim &k, const Lanes &lanes) {
      return ElementEmitter(builder, lanes).emit(op.getLhs(), getIndex(batch, row, k));
    };
  };
  emitBlockedGemm(builder, {op, product(batches), product(rows), shape.back(), 1,
                            getShape(op.getLhs()).back(), locateSegment, getIndex});
}

/// Each group is one GEMM of the batch. M is the number of output pixels, N the group's output
/// channels, and K its input channels times the window's taps.
void scheduleConv(KernelBuilder &builder, ConvOp op) {
  auto groups = int64_t(op.getGroups());
  Shape input = getShape(op.getInput()), output = getShape(op);
  ImplicitIm2col im2col(op.getWindow(), groups, input);
  ArrayRef<Dim> pixels = ArrayRef(output).drop_back();
  Dim columns = floorDiv(output.back(), groups);

  Arithmetic math(builder, getElementType(op));
  Value image = builder.getBuffer(op.getInput());
  // A segment in the padding is redirected to a row of zeros, so the microkernel has no border
  // tests.
  Value zeros = op.getWindow().isPadded()
                    ? builder.getZeros(image, im2col.getSegmentLength().getConstantTerm())
                    : nullptr;

  auto locateSegment = [&](const Dim &group, const Dim &row,
                           const Dim &segment) -> MicroKernel::RowReader {
    auto [offset, isInside] = im2col.locate(builder, group, delinearize(row, pixels), segment);
    auto [buffer, first] = zeros ? builder.selectOrZeros(isInside, image, offset, zeros)
                                 : std::pair(image, builder.let(offset));
    return [&, buffer, first](const Dim &k, const Lanes &lanes) {
      return math.fromStorage(builder.load(buffer, first + k, lanes));
    };
  };
  auto getResultIndex = [&](const Dim &group, const Dim &row, const Dim &column) {
    Shape index = delinearize(row, pixels);
    index.push_back(group * columns + column);
    return index;
  };
  emitBlockedGemm(builder, {op, groups, product(pixels), columns, im2col.getSegmentCount(),
                            im2col.getSegmentLength(), locateSegment, getResultIndex});
}

static const RegisterSchedule<MatMulOp> matMulSchedule({
    .emit = scheduleMatMul,
    .verify =
        [](MatMulOp op, const Target &target) {
          return failed(verifyOnCpu(op, target)) ? failure() : verifyPacked(op, op.getPacked());
        },
    .countMultiplyAdds = [](MatMulOp op) -> MultiplyAdds {
      return {getElementCount(op), getShape(op.getLhs()).back()};
    },
    .firstOperand = Prologue::Transpose,
});

} // namespace dropforge
