// The CPU's schedule for `df.winograd_conv`, which does all of Winograd's convolution in one
// kernel.
//
// A task takes a block of Winograd tiles through the input transform, the GEMMs and the output
// transform, so the transformed tiles stay on its stack and never reach memory. The GEMM for each
// point has a row for each tile of the block. Every task reads the whole transformed filter, so
// `--df-winograd` chooses this op only if that filter is small.

#include "codegen/CPU/Convolution.h"
#include "codegen/CPU/Gemm/MicroKernel.h"
#include "codegen/CPU/Winograd/TileTransform.h"
#include "dropforge/IR/Ops/Winograd.h"

namespace dropforge {
namespace {

/// A *slot* is the position of a Winograd tile in the task's block, and so a row of the GEMMs.
class WinogradConv {
public:
  WinogradConv(KernelBuilder &builder, WinogradConvOp op)
      : builder(builder), op(op), math(builder, getElementType(op)),
        filterShape(*getStatic(getShape(op.getFilter()))),
        side(op.getBack().getType().getDimSize(0)), points(op.getBack().getType().getDimSize(1)),
        microKernel(builder, getElementType(op), getNr()), mr(microKernel.getMaxRows()),
        inputs(allocate(getChannels())), products(allocate(getPanels() * getNr())) {}

  void emit() {
    Shape output = getShape(op),
          grid = {output[0], ceilDiv(output[1], side), ceilDiv(output[2], side)};
    Dim count = product(grid);
    Dim slot; // The one that is being transformed.
    auto storeInput = [&](ArrayRef<Dim>, const Dim &row, const Dim &column, const Dim &channel,
                          const Lanes &lanes, Value vector) {
      builder.store(vector, inputs.buffer, inputs.getOffset(row * points + column, slot) + channel,
                    lanes);
    };
    auto readProduct = [&](ArrayRef<Dim>, const Dim &row, const Dim &column,
                           const Dim &firstChannel) {
      Dim start = products.getOffset(row * points + column, slot) + firstChannel;
      return [&, start](const Dim &channel, const Lanes &lanes) {
        return builder.load(products.buffer, start + channel, lanes);
      };
    };
    TileTransform inputTransform(
        builder, op.getInput(), op.getForward(),
        TileTransform::readImage(builder, op.getInput(), side, op.getLow()), storeInput);
    TileTransform outputTransform(builder, {op, op.getInput(), op.getTaps(), op.getLow()},
                                  op.getBack(), readProduct);

    Dim first = builder.distribute(ceilDiv(count, getTilesPerTask()))[0] * getTilesPerTask();
    auto transform = [&](TileTransform &step, const Dim &slots) {
      builder.loop(0, slots, getTilesPerTask(), [&](const Dim &number) {
        slot = number;
        // The microkernel needs all of its rows, so the last task fills them by repeating a tile.
        step.apply(builder.unravel(builder.let(min(first + slot, count - 1)), grid));
      });
    };
    transform(inputTransform, getTilesPerTask());
    builder.loop(0, points * points, points * points, [&](const Dim &point) {
      builder.loop(0, getPanels(), getPanels(), [&](const Dim &panel) {
        builder.loop(0, rowTilesPerTask, rowTilesPerTask,
                     [&](const Dim &rowTile) { emitMicroKernel(point, panel, rowTile * mr); });
      });
    });
    transform(outputTransform, min(count - first, getTilesPerTask()));
  }

private:
  /// How many register tiles use a micro-panel of the filter while it is in the first-level cache.
  static constexpr int64_t rowTilesPerTask = 2;

  /// A stack buffer with one matrix for each point, and in each matrix one row for each slot.
  struct PointMatrices {
    Dim getOffset(const Dim &point, const Dim &slot) const {
      return point * pointStride + slot * rowStride;
    }
    Value buffer;
    int64_t pointStride, rowStride;
  };

  /// A transform touches all matrices at the same offset. An extra cache line after each keeps
  /// those accesses from falling into one set of the cache.
  PointMatrices allocate(int64_t columns) {
    int64_t stride = getTilesPerTask() * columns + bufferAlignment / getElementBytes(op.getType());
    return {builder.allocateStack(math.getRegisterType(), points * points * stride), stride,
            columns};
  }

  void emitMicroKernel(const Dim &point, const Dim &panel, const Dim &firstSlot) {
    SmallVector<MicroKernel::RowReader> readA;
    for (int64_t row : llvm::seq(mr))
      readA.emplace_back([&, row](const Dim &k, const Lanes &lanes) {
        return builder.load(inputs.buffer, inputs.getOffset(point, firstSlot + row) + k, lanes);
      });
    auto readB = [&](const Dim &k, const Dim &column, const Lanes &lanes) {
      return ElementEmitter(builder, lanes).emit(op.getFilter(), {point, panel, k, column});
    };
    microKernel.emit(mr,
                     {products.buffer, products.getOffset(point, firstSlot) + panel * getNr(),
                      products.rowStride},
                     nullptr, [&](const Values &zeros) {
                       return microKernel.accumulate(
                           {readA, readB, 0, getChannels(), getChannels()}, zeros);
                     });
  }

  int64_t getPanels() const { return filterShape[1]; }
  int64_t getChannels() const { return filterShape[2]; }
  int64_t getNr() const { return filterShape[3]; }
  int64_t getTilesPerTask() const { return rowTilesPerTask * mr; }

  KernelBuilder &builder;
  WinogradConvOp op;
  Arithmetic math;
  SmallVector<int64_t> filterShape; ///< `[points * points, micro-panels, channels, NR]`
  int64_t side, points; ///< An output tile is `side` pixels wide, and an input tile `points`.
  MicroKernel microKernel;
  int64_t mr;
  PointMatrices inputs, products; ///< V and M, in the letters of TileTransform.h.
};

} // namespace

static void scheduleWinogradConv(KernelBuilder &builder, WinogradConvOp op) {
  WinogradConv(builder, op).emit();
}

/// Each point of each tile is a dot product over the input channels, for each output channel.
static MultiplyAdds countMultiplyAdds(WinogradConvOp op) {
  Shape tiles = getShape(op), filter = getShape(op.getFilter());
  for (int64_t axis : {1, 2})
    tiles[axis] = ceilDiv(tiles[axis], op.getBack().getType().getDimSize(0));
  return {product(tiles), filter[0] * filter[2]};
}

static const RegisterSchedule<WinogradConvOp> convSchedule({
    .emit = scheduleWinogradConv,
    .verify = [](WinogradConvOp op, const Target &target) { return verifyImagesOnCpu(op, target); },
    .countMultiplyAdds = countMultiplyAdds,
});

} // namespace dropforge
