// The schedule for the gradient of a filter or of a shared matrix: a sum of outer products, one for
// each pixel. Both factors have the pixels on their slow axis, so a tile that read them in place
// would touch a new cache line in each step, and a few cache sets. A task therefore owns a block of
// the result, and copies a chunk of pixels at a time to the stack, where the tiles then run.

#include "codegen/CPU/Convolution.h"
#include "codegen/CPU/EvenSplit.h"
#include "codegen/CPU/Gemm/ImplicitIm2col.h"
#include "codegen/CPU/Gemm/MicroKernel.h"

namespace dropforge {
namespace {

/// The block and both chunks share a second-level cache.
constexpr int64_t mostBlockRows = 192, mostBlockColumns = 128, mostChunkPixels = 128;

class FilterGradient {
public:
  FilterGradient(KernelBuilder &builder, FilterGradientOp op)
      : builder(builder), op(op), type(getElementType(op)), math(builder, type),
        groups(int64_t(op.getGroups())), patches(op.getWindow(), groups, getShape(op.getInput())),
        pixels(getShape(op.getGradient())),
        columns(pixels.pop_back_val().getConstantTerm() / groups),
        laneCount(builder.target.getLanes(type)),
        width(builder.target.choosePanelWidth(columns, type)), registers(builder, type, width),
        height(registers.getHeight()),
        runPieces(patches.runLength.getConstantTerm(), mostBlockRows, laneCount),
        runGroups(product(patches.taps).getConstantTerm(),
                  runPieces.count > 1 ? 1 : mostBlockRows / runPieces.length, 1),
        columnPieces(columns, mostBlockColumns, width),
        tiles(llvm::divideCeilSigned(runGroups.length * runPieces.length, height)),
        panels(llvm::divideCeilSigned(columnPieces.length, width)),
        chunkPixels(std::clamp<int64_t>(product(pixels).getStatic().value_or(mostChunkPixels), 1,
                                        mostChunkPixels)) {
    // An odd number of cache lines spreads a tile's reads over all sets.
    int64_t line = bufferAlignment * 8 / math.getRegisterType().getIntOrFloatBitWidth();
    inputStride = (llvm::divideCeilSigned(tiles * height, line) | 1) * line;
    inputs = builder.allocate(math.getRegisterType(), chunkPixels * inputStride);
    gradients = builder.allocate(math.getRegisterType(), panels * chunkPixels * width);
    totals = builder.allocate(math.getRegisterType(), tiles * height * panels * width);
  }

  void emit() {
    Dim shares = getShape(op).front(), count = product(pixels);
    Shape task =
        builder.distribute({shares, groups, columnPieces.count, runGroups.count, runPieces.count});
    block = {task[0], task[1], task[2], task[3], task[4]};
    auto getBound = [&](const Dim &share) {
      return builder.let(floorDiv(share * count, builder.let(shares)));
    };
    Dim begin = getBound(block.share), length = getBound(block.share + 1) - begin;

    // Tiles also compute the margins that nothing is copied to. Stale bits there could be slow.
    if (runGroups.lastLength * runPieces.lastLength != tiles * height)
      clear(inputs);
    if (columnPieces.lastLength != panels * width)
      clear(gradients);
    Dim ownColumns = columnPieces.getLength(builder, block.columnPiece);
    Dim ownRows =
        runGroups.getLength(builder, block.runGroup) * runPieces.getLength(builder, block.runPiece);
    Dim chunks = builder.let(max(ceilDiv(length, chunkPixels), 1));
    builder.loop(0, chunks, chunks, [&](const Dim &chunk) {
      Dim first = builder.let(floorDiv(chunk * length, chunks));
      Dim depth = builder.let(floorDiv((chunk + 1) * length, chunks) - first);
      builder.loop(0, depth, chunkPixels,
                   [&](const Dim &step) { copyPixel(begin + first + step, step); });
      // Each tile fetches its share of the next chunk.
      Dim ownPanels = ceilDiv(ownColumns, width), ownTiles = ceilDiv(ownRows, height);
      auto getShare = [&](const Dim &turn) {
        return floorDiv(turn * chunkPixels, ownPanels * ownTiles);
      };
      builder.loop(0, ownPanels, panels, [&](const Dim &panel) {
        builder.loop(0, ownTiles, tiles, [&](const Dim &tile) {
          Dim turn = builder.let(panel * ownTiles + tile);
          builder.loop(getShare(turn), min(getShare(turn + 1), length - first - depth), chunkPixels,
                       [&](const Dim &step) { prefetchPixel(begin + first + depth + step); });
          emitTile(tile, panel, depth, chunk);
        });
      });
    });
    emitEpilogue();
  }

private:
  struct Block {
    Dim share, group, columnPiece, runGroup, runPiece;
  };

  void clear(Value buffer) {
    builder.loopVectors(cast<MemRefType>(buffer.getType()).getNumElements(), laneCount,
                        [&](const Dim &position, const Lanes &lanes) {
                          builder.store(math.splat(0, lanes.count), buffer, position, lanes);
                        });
  }

  /// `body` takes the run's number in the patch, and where its piece starts among the block's rows.
  void forEachRun(function_ref<void(const Dim &run, const Dim &firstRow)> body) {
    Dim first = block.runGroup * runGroups.length,
        count = runGroups.getLength(builder, block.runGroup);
    builder.loop(0, count, runGroups.length,
                 [&](const Dim &run) { body(first + run, run * runPieces.length); });
  }

  /// `body` takes the column's number in the block.
  void forEachColumn(function_ref<void(const Dim &column, const Lanes &)> body) {
    columnPieces.withLength(builder, block.columnPiece,
                            [&](int64_t length) { builder.loopVectors(length, width, body); });
  }

  Dim getOutput(const Dim &column) const {
    return block.group * columns + block.columnPiece * columnPieces.length + column;
  }

  void prefetchPixel(const Dim &number) {
    auto prefetch = [&](Value tensor, const Dim &start, int64_t length) {
      for (int64_t position = 0; position < length;
           position += bufferAlignment / getElementBytes(type))
        builder.prefetch(builder.getBuffer(tensor), start + position);
    };
    Shape pixel = builder.unravel(number, pixels);
    forEachRun([&](const Dim &run, const Dim &) {
      Dim start = patches.find(builder, block.group, pixel, run).start;
      prefetch(op.getInput(), start + block.runPiece * runPieces.length, runPieces.length);
    });
    prefetch(op.getGradient(), number * (groups * columns) + getOutput(0), columnPieces.length);
  }

  void copyPixel(const Dim &number, const Dim &step) {
    Shape pixel = builder.unravel(number, pixels);
    forEachRun([&](const Dim &run, const Dim &firstRow) {
      auto [start, isInside] = patches.find(builder, block.group, pixel, run);
      auto fill = [&](bool readsImage) {
        runPieces.withLength(builder, block.runPiece, [&](int64_t length) {
          builder.loopVectors(length, 4 * laneCount, [&](const Dim &position, const Lanes &lanes) {
            Dim offset = start + block.runPiece * runPieces.length + position;
            Value x = readsImage ? math.fromStorage(builder.load(builder.getBuffer(op.getInput()),
                                                                 offset, lanes))
                                 : math.splat(0, lanes.count);
            builder.store(x, inputs, step * inputStride + firstRow + position, lanes);
          });
        });
      };
      builder.when(isInside, [&] { fill(true); }, [&] { fill(false); });
    });
    forEachColumn([&](const Dim &column, const Lanes &lanes) {
      Dim offset = number * (groups * columns) + getOutput(column);
      Value dy = math.fromStorage(builder.load(builder.getBuffer(op.getGradient()), offset, lanes));
      builder.store(dy, gradients, (column - lanes.lane) * chunkPixels + step * width + lanes.lane,
                    lanes);
    });
  }

  void emitTile(const Dim &tile, const Dim &panel, const Dim &depth, const Dim &chunk) {
    SmallVector<RegisterTile::RowReader> rows;
    for (int64_t row : llvm::seq(height))
      rows.emplace_back([&, row](const Dim &step, const Lanes &lanes) {
        return builder.load(inputs, step * inputStride + tile * height + row, lanes);
      });
    auto readPanel = [&](const Dim &step, const Dim &column, const Lanes &lanes) {
      return builder.load(gradients, (panel * chunkPixels + step) * width + column, lanes);
    };
    registers.emit(height, {totals, (tile * height * panels + panel) * width, panels * width},
                   builder.isLess(0, chunk), [&](const Values &sums) {
                     return registers.add({rows, readPanel, 0, depth, depth}, sums);
                   });
  }

  void emitEpilogue() {
    Shape rows(ArrayRef(getShape(op)).drop_front().drop_back());
    Dim first = block.runPiece * runPieces.length,
        count = runPieces.getLength(builder, block.runPiece);
    forEachRun([&](const Dim &run, const Dim &firstRow) {
      builder.loop(0, count, runPieces.length, [&](const Dim &position) {
        Shape index = {block.share};
        index.append(builder.unravel(run * patches.runLength + first + position, rows));
        index.emplace_back();
        forEachColumn([&](const Dim &column, const Lanes &lanes) {
          index.back() = getOutput(column);
          Value sum = builder.load(totals, (firstRow + position) * panels * width + column, lanes);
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
  Patches patches;
  Shape pixels;
  int64_t columns, laneCount, width;
  RegisterTile registers;
  int64_t height;
  /// A block's rows are one piece of a long run, or a group of short runs.
  Pieces runPieces, runGroups, columnPieces;
  int64_t tiles, panels, chunkPixels, inputStride = 0;
  Value inputs, gradients, totals;
  Block block;
};

} // namespace

void scheduleFilterGradient(KernelBuilder &builder, FilterGradientOp op) {
  FilterGradient(builder, op).emit();
}

} // namespace dropforge
