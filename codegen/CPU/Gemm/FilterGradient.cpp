// The CPU's schedule for `df.filter_gradient`: the gradient of a convolution's filter, or of a
// matrix that all rows of a matmul share.
//
// With X the im2col matrix of the input and dY the gradient of the output, it is the GEMM
//
//   dW = transpose(X) * dY      M: taps * input channels    N: output channels    K: pixels
//
// `BlockedGemm` does not suit it. K is large, and is the slow axis of both operands, so a
// microkernel that read them in place would touch new cache lines for each k, at a stride that maps
// to few of the cache's sets. And neither operand is a weight that could be prepacked. So this
// schedule packs both as it goes, as BLIS does:
//
//   task  for each share of the pixels    the op's first axis, which a later kernel sums
//   task    for each group, and each MC x NC block of dW
//             for each KC block of pixels
//               pack KC x MC of X, and KC x NC of dY, onto the stack
//               for each micro-panel of dY, and each MR rows of dW
//                 prefetch a part of the next KC block
//                 microkernel, which adds to the block's sums on the stack
//             epilogue, on the whole block
//
// The MC rows of a block follow the segments of `ImplicitIm2col`: they are a piece of one long
// segment, or a group of whole short ones.

#include "codegen/CPU/Convolution.h"
#include "codegen/CPU/EvenSplit.h"
#include "codegen/CPU/Gemm/ImplicitIm2col.h"
#include "codegen/CPU/Gemm/MicroKernel.h"

namespace dropforge {
namespace {

/// With these limits, a block's sums and both packed operands fit the second-level cache together.
constexpr int64_t maxMc = 192, maxNc = 128, maxKc = 128;

class FilterGradient {
public:
  FilterGradient(KernelBuilder &builder, FilterGradientOp op)
      : builder(builder), op(op), type(getElementType(op)), math(builder, type),
        groups(int64_t(op.getGroups())), im2col(op.getWindow(), groups, getShape(op.getInput())),
        pixels(getShape(op.getGradient())),
        columns(pixels.pop_back_val().getConstantTerm() / groups),
        laneCount(builder.target.getLanes(type)),
        nr(builder.target.choosePanelWidth(columns, type)), microKernel(builder, type, nr),
        mr(microKernel.getMaxRows()),
        segmentPieces(im2col.getSegmentLength().getConstantTerm(), maxMc, laneCount),
        segmentGroups(im2col.getSegmentCount().getConstantTerm(),
                      segmentPieces.count > 1 ? 1 : maxMc / segmentPieces.length, 1),
        columnPieces(columns, maxNc, nr),
        rowTiles(llvm::divideCeilSigned(segmentGroups.length * segmentPieces.length, mr)),
        panels(llvm::divideCeilSigned(columnPieces.length, nr)),
        kc(std::clamp<int64_t>(product(pixels).getStatic().value_or(maxKc), 1, maxKc)) {
    // The microkernel walks down `packedX` one row for each k. A row of an odd number of cache
    // lines spreads those reads over all of the cache's sets.
    int64_t cacheLine = bufferAlignment * 8 / math.getRegisterType().getIntOrFloatBitWidth();
    xStride = (llvm::divideCeilSigned(rowTiles * mr, cacheLine) | 1) * cacheLine;
    packedX = builder.allocateStack(math.getRegisterType(), kc * xStride);
    packedDy = builder.allocateStack(math.getRegisterType(), panels * kc * nr);
    sums = builder.allocateStack(math.getRegisterType(), rowTiles * mr * panels * nr);
  }

  void emit() {
    Dim shares = getShape(op).front(), count = product(pixels);
    Shape task = builder.distribute(
        {shares, groups, columnPieces.count, segmentGroups.count, segmentPieces.count});
    block = {task[0], task[1], task[2], task[3], task[4]};
    auto getBound = [&](const Dim &share) {
      return builder.let(floorDiv(share * count, builder.let(shares)));
    };
    // This task's pixels.
    Dim begin = getBound(block.share), length = getBound(block.share + 1) - begin;

    // The microkernel also multiplies the padding that rounds a block up to whole register tiles.
    // Its results are dropped, but garbage there could be subnormal numbers, which are slow.
    if (segmentGroups.lastLength * segmentPieces.lastLength != rowTiles * mr)
      clear(packedX);
    if (columnPieces.lastLength != panels * nr)
      clear(packedDy);
    Dim ownColumns = columnPieces.getLength(builder, block.columnPiece);
    Dim ownRows = segmentGroups.getLength(builder, block.segmentGroup) *
                  segmentPieces.getLength(builder, block.segmentPiece);
    // Even a share with no pixels has one KC block, which sets the sums to zero.
    Dim kcBlocks = builder.let(max(ceilDiv(length, kc), 1));
    builder.loop(0, kcBlocks, kcBlocks, [&](const Dim &kcBlock) {
      Dim first = builder.let(floorDiv(kcBlock * length, kcBlocks));
      Dim depth = builder.let(floorDiv((kcBlock + 1) * length, kcBlocks) - first);
      builder.loop(0, depth, kc, [&](const Dim &k) { packPixel(begin + first + k, k); });
      // Each register tile prefetches an equal part of the next KC block's pixels.
      Dim ownPanels = ceilDiv(ownColumns, nr), ownRowTiles = ceilDiv(ownRows, mr);
      auto getFirstToPrefetch = [&](const Dim &tileNumber) {
        return floorDiv(tileNumber * kc, ownPanels * ownRowTiles);
      };
      builder.loop(0, ownPanels, panels, [&](const Dim &panel) {
        builder.loop(0, ownRowTiles, rowTiles, [&](const Dim &rowTile) {
          Dim tileNumber = builder.let(panel * ownRowTiles + rowTile);
          builder.loop(getFirstToPrefetch(tileNumber),
                       min(getFirstToPrefetch(tileNumber + 1), length - first - depth), kc,
                       [&](const Dim &k) { prefetchPixel(begin + first + depth + k); });
          emitMicroKernel(rowTile, panel, depth, kcBlock);
        });
      });
    });
    emitEpilogue();
  }

private:
  /// The task's position in the grid.
  struct Block {
    Dim share, group, columnPiece, segmentGroup, segmentPiece;
  };

  void clear(Value buffer) {
    builder.loopVectors(cast<MemRefType>(buffer.getType()).getNumElements(), laneCount,
                        [&](const Dim &position, const Lanes &lanes) {
                          builder.store(math.splat(0, lanes.count), buffer, position, lanes);
                        });
  }

  /// Loops over the block's segments. `body` takes a segment's number in its im2col row, and the
  /// row of the block at which the segment's piece starts.
  void forEachSegment(function_ref<void(const Dim &segment, const Dim &firstRow)> body) {
    Dim first = block.segmentGroup * segmentGroups.length,
        count = segmentGroups.getLength(builder, block.segmentGroup);
    builder.loop(0, count, segmentGroups.length, [&](const Dim &segment) {
      body(first + segment, segment * segmentPieces.length);
    });
  }

  /// Loops over the block's columns, one micro-panel's width at a time.
  void forEachColumn(function_ref<void(const Dim &column, const Lanes &)> body) {
    columnPieces.withLength(builder, block.columnPiece,
                            [&](int64_t length) { builder.loopVectors(length, nr, body); });
  }

  /// The channel of dY and dW that is `column` of this block.
  Dim getOutputChannel(const Dim &column) const {
    return block.group * columns + block.columnPiece * columnPieces.length + column;
  }

  /// Prefetches what `packPixel` will read for pixel `number`.
  void prefetchPixel(const Dim &number) {
    auto prefetch = [&](Value tensor, const Dim &start, int64_t length) {
      for (int64_t position = 0; position < length;
           position += bufferAlignment / getElementBytes(type))
        builder.prefetch(builder.getBuffer(tensor), start + position);
    };
    Shape pixel = builder.unravel(number, pixels);
    forEachSegment([&](const Dim &segment, const Dim &) {
      Dim start = im2col.locate(builder, block.group, pixel, segment).start;
      prefetch(op.getInput(), start + block.segmentPiece * segmentPieces.length,
               segmentPieces.length);
    });
    prefetch(op.getGradient(), number * (groups * columns) + getOutputChannel(0),
             columnPieces.length);
  }

  /// Copies the block's part of the rows of X and dY for pixel `number` to row `k` of the packed
  /// operands. Segments in the padding become zeros.
  void packPixel(const Dim &number, const Dim &k) {
    Shape pixel = builder.unravel(number, pixels);
    forEachSegment([&](const Dim &segment, const Dim &firstRow) {
      auto [start, isInside] = im2col.locate(builder, block.group, pixel, segment);
      auto fill = [&](bool readsImage) {
        segmentPieces.withLength(builder, block.segmentPiece, [&](int64_t length) {
          builder.loopVectors(length, 4 * laneCount, [&](const Dim &position, const Lanes &lanes) {
            Dim offset = start + block.segmentPiece * segmentPieces.length + position;
            Value x = readsImage ? math.fromStorage(builder.load(builder.getBuffer(op.getInput()),
                                                                 offset, lanes))
                                 : math.splat(0, lanes.count);
            builder.store(x, packedX, k * xStride + firstRow + position, lanes);
          });
        });
      };
      builder.when(isInside, [&] { fill(true); }, [&] { fill(false); });
    });
    forEachColumn([&](const Dim &column, const Lanes &lanes) {
      Dim offset = number * (groups * columns) + getOutputChannel(column);
      Value dy = math.fromStorage(builder.load(builder.getBuffer(op.getGradient()), offset, lanes));
      // `column - lanes.lane` is NR times the micro-panel's number.
      builder.store(dy, packedDy, (column - lanes.lane) * kc + k * nr + lanes.lane, lanes);
    });
  }

  void emitMicroKernel(const Dim &rowTile, const Dim &panel, const Dim &depth, const Dim &kcBlock) {
    SmallVector<MicroKernel::RowReader> readA;
    for (int64_t row : llvm::seq(mr))
      readA.emplace_back([&, row](const Dim &k, const Lanes &lanes) {
        return builder.load(packedX, k * xStride + rowTile * mr + row, lanes);
      });
    auto readB = [&](const Dim &k, const Dim &column, const Lanes &lanes) {
      return builder.load(packedDy, (panel * kc + k) * nr + column, lanes);
    };
    microKernel.emit(mr, {sums, (rowTile * mr * panels + panel) * nr, panels * nr},
                     builder.isLess(0, kcBlock), [&](const Values &zeros) {
                       return microKernel.accumulate({readA, readB, 0, depth, depth}, zeros);
                     });
  }

  void emitEpilogue() {
    Shape rows(ArrayRef(getShape(op)).drop_front().drop_back());
    Dim first = block.segmentPiece * segmentPieces.length,
        count = segmentPieces.getLength(builder, block.segmentPiece);
    forEachSegment([&](const Dim &segment, const Dim &firstRow) {
      builder.loop(0, count, segmentPieces.length, [&](const Dim &position) {
        Shape index = {block.share};
        index.append(builder.unravel(segment * im2col.getSegmentLength() + first + position, rows));
        index.emplace_back();
        forEachColumn([&](const Dim &column, const Lanes &lanes) {
          index.back() = getOutputChannel(column);
          Value sum = builder.load(sums, (firstRow + position) * panels * nr + column, lanes);
          ElementEmitter(builder, lanes).storeResults(op, index, sum);
        });
      });
    });
  }

  KernelBuilder &builder;
  FilterGradientOp op;
  Type type;
  Arithmetic math;
  int64_t groups;
  ImplicitIm2col im2col;
  Shape pixels;    ///< The shape of dY, without its channels.
  int64_t columns; ///< N, the output channels of one group.
  int64_t laneCount, nr;
  MicroKernel microKernel;
  int64_t mr;
  /// How M is cut into blocks. Either each segment has several pieces, and a group is one segment,
  /// or each segment is one piece, and a group has as many as fit.
  EvenSplit segmentPieces, segmentGroups;
  EvenSplit columnPieces;   ///< How N is cut into blocks.
  int64_t rowTiles, panels; ///< ceil(MC / MR) and ceil(NC / NR)
  int64_t kc, xStride = 0;
  Value packedX;  ///< `[KC, xStride]`
  Value packedDy; ///< `[panels, KC, NR]`
  Value sums;     ///< `[rowTiles * MR, panels * NR]`
  Block block;
};

} // namespace

void scheduleFilterGradient(KernelBuilder &builder, FilterGradientOp op) {
  FilterGradient(builder, op).emit();
}

} // namespace dropforge
