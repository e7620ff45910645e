// Matrix multiplication and convolution, as tiled products.

#include "codegen/CPU/Convolution.h"
#include "codegen/CPU/Gemm/BlockedGemm.h"
#include "codegen/CPU/Gemm/ImplicitIm2col.h"
#include "dropforge/IR/Ops/MatMul.h"

namespace dropforge {

static void scheduleMatMul(KernelBuilder &builder, MatMulOp op) {
  Shape shape = getShape(op);
  // Batches that share their right side are just more rows.
  size_t batchRank = getRank(op.getRhs()) - 3;
  ArrayRef<Dim> batches = ArrayRef(shape).take_front(batchRank),
                rows = ArrayRef(shape).drop_front(batchRank).drop_back();

  auto getIndex = [&](const Dim &batch, const Dim &row, const Dim &last) {
    Shape index = delinearize(batch, batches);
    index.append(delinearize(row, rows));
    index.push_back(last);
    return index;
  };
  auto findRun = [&](const Dim &batch, const Dim &row, const Dim &) -> RegisterTile::RowReader {
    return [&, batch, row](const Dim &k, const Lanes &lanes) {
      return ElementEmitter(builder, lanes).emit(op.getLhs(), getIndex(batch, row, k));
    };
  };
  emitTiledProduct(builder, {op, product(batches), product(rows), shape.back(), 1,
                             getShape(op.getLhs()).back(), findRun, getIndex});
}

/// Runs are read where they lie. One in the padding reads a row of zeros instead, so the inner loop
/// has no borders.
void scheduleConv(KernelBuilder &builder, ConvOp op) {
  auto groups = int64_t(op.getGroups());
  Shape input = getShape(op.getInput()), output = getShape(op);
  Patches patches(op.getWindow(), groups, input);
  ArrayRef<Dim> pixels = ArrayRef(output).drop_back();
  Dim columns = floorDiv(output.back(), groups);

  Arithmetic math(builder, getElementType(op));
  Value image = builder.getBuffer(op.getInput());
  Value zeros = op.getWindow().isPadded()
                    ? builder.getZeros(image, patches.runLength.getConstantTerm())
                    : nullptr;

  auto findRun = [&](const Dim &group, const Dim &row, const Dim &run) -> RegisterTile::RowReader {
    auto [offset, isInside] = patches.find(builder, group, delinearize(row, pixels), run);
    auto [buffer, first] = zeros ? builder.orZeros(isInside, image, offset, zeros)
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
  emitTiledProduct(builder, {op, groups, product(pixels), columns, product(patches.taps),
                             patches.runLength, findRun, getResultIndex});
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
