// The CPU's schedules for `df.winograd_input` and `df.winograd_output`: Winograd's transforms as
// kernels of their own, on either side of a grouped convolution that does the GEMMs.

#include "codegen/CPU/Convolution.h"
#include "codegen/CPU/Winograd/TileTransform.h"
#include "dropforge/IR/Ops/Winograd.h"

namespace dropforge {

static void scheduleWinogradInput(KernelBuilder &builder, WinogradInputOp op) {
  auto write = [&](ArrayRef<Dim> tile, const Dim &row, const Dim &column, const Dim &channel,
                   const Lanes &lanes, Value vector) {
    Dim point = row * op.getMatrix().getType().getDimSize(0) + column;
    ElementEmitter(builder, lanes)
        .storeResults(op, {tile[0], tile[1], tile[2], point, channel}, vector);
  };
  TileTransform(
      builder, op.getInput(), op.getMatrix(),
      TileTransform::readImage(builder, op.getInput(), int64_t(op.getStride()), op.getLow()), write)
      .emitKernel(ArrayRef(getShape(op)).take_front(3));
}

static void scheduleWinogradOutput(KernelBuilder &builder, WinogradOutputOp op) {
  auto read = [&](ArrayRef<Dim> tile, const Dim &row, const Dim &column, const Dim &firstChannel) {
    Dim point = row * op.getMatrix().getType().getDimSize(1) + column;
    return [&, tile, point, firstChannel](const Dim &channel, const Lanes &lanes) {
      Shape index = {tile[0], tile[1], tile[2], point, firstChannel + channel},
            shape = getShape(op.getInput());
      // The GEMM's kernel has left the products in the last-level cache at best, so prefetch the
      // same ones of the next tile.
      builder.prefetch(builder.getBuffer(op.getInput()),
                       linearize(index, shape) - lanes.lane + shape[3] * shape[4]);
      return ElementEmitter(builder, lanes).emit(op.getInput(), index);
    };
  };
  TileTransform(builder, {op, op.getImage(), op.getFactor(), op.getLow(), op.getFilterGradient()},
                op.getMatrix(), read)
      .emitKernel(ArrayRef(getShape(op.getInput())).take_front(3));
}

constexpr auto verifyWinograd = [](auto op, const Target &target) {
  return verifyImagesOnCpu(op, target);
};

static const RegisterSchedule<WinogradInputOp> inputSchedule({.emit = scheduleWinogradInput,
                                                              .verify = verifyWinograd});
static const RegisterSchedule<WinogradOutputOp> outputSchedule({.emit = scheduleWinogradOutput,
                                                                .verify = verifyWinograd});

} // namespace dropforge
