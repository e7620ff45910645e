// Matrix multiplication and convolution, as tiled products.

#include "codegen/CPU/Schedules.h"
#include "codegen/CPU/TiledProduct.h"

namespace dropforge {

void scheduleMatMul(KernelBuilder &builder, MatMulOp op) {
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
  auto findRun = [&](const Dim &batch, const Dim &row, const Dim &) -> Product::RunReader {
    return [&, batch, row](const Dim &k, const Lanes &lanes) {
      return ElementEmitter(builder, lanes).emit(op.getLhs(), getIndex(batch, row, k));
    };
  };
  emitTiledProduct(builder, {op, product(batches), product(rows), shape.back(), 1,
                             getShape(op.getLhs()).back(), findRun, getIndex});
}

/// A row is an output pixel, and a run is the channels under one tap, read where they lie. A tap
/// in the padding reads a row of zeros instead, so the inner loop has no borders.
void scheduleConv(KernelBuilder &builder, ConvOp op) {
  WindowAttr window = op.getWindow();
  auto groups = int64_t(op.getGroups());
  Shape input = getShape(op.getInput()), output = getShape(op), taps(window.getSize());
  ArrayRef<Dim> pixels = ArrayRef(output).drop_back();
  Dim channels = floorDiv(input.back(), groups), columns = floorDiv(output.back(), groups),
      runLength = channels;
  // Without gaps or padding, the taps along the last axis make one longer run.
  if (groups == 1 && window.getDilation().back() == 1 && window.getLow().back() == 0 &&
      window.getHigh().back() == 0)
    runLength = channels * std::exchange(taps.back(), 1);

  Arithmetic math(builder, getElementType(op));
  Value image = builder.getBuffer(op.getInput());
  Value zeros = window.isPadded() ? builder.getZeros(image, runLength.getConstantTerm()) : nullptr;

  auto findRun = [&](const Dim &group, const Dim &row, const Dim &run) -> Product::RunReader {
    Shape index = delinearize(row, pixels);
    Value isInside = builder.isLess(0, 1);
    for (auto [axis, tap] : llvm::enumerate(delinearize(run, taps))) {
      Dim &position = index[axis + 1];
      position = position * window.getStride()[axis] + tap * window.getDilation()[axis] -
                 window.getLow()[axis];
      if (window.getLow()[axis] == 0 && window.getHigh()[axis] == 0)
        continue;
      // As an unsigned number, a negative position is too large as well.
      Value at = builder.emit(position), size = builder.emit(input[axis + 1]);
      isInside = builder.createOrFold<arith::AndIOp>(
          isInside, arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, at, size));
    }
    index.push_back(group * channels);
    Value buffer = image, start = builder.emit(linearize(index, input));
    if (zeros) {
      buffer = arith::SelectOp::create(builder, isInside, image, zeros);
      start = arith::SelectOp::create(builder, isInside, start, builder.emit(0));
    }
    return
        [&, buffer, first = builder.bind(start, product(input))](const Dim &k, const Lanes &lanes) {
          return math.fromStorage(builder.load(buffer, first + k, lanes));
        };
  };
  auto getResultIndex = [&](const Dim &group, const Dim &row, const Dim &column) {
    Shape index = delinearize(row, pixels);
    index.push_back(group * columns + column);
    return index;
  };
  emitTiledProduct(builder, {op, groups, product(pixels), columns, product(taps), runLength,
                             findRun, getResultIndex});
}

} // namespace dropforge
