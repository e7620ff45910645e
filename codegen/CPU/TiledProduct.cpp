// A tile is a few rows by one panel of columns, accumulated in registers over the whole depth.
// A task multiplies some tiles' rows by a block of panels that fits the second-level cache.
// Consecutive tasks share a block, so a thread reads each weight from memory once, and it fetches
// the next block while it computes.

#include "codegen/CPU/TiledProduct.h"

namespace dropforge {
namespace {

/// A quarter of a small second-level cache, which also holds the next block and passing rows.
constexpr int64_t blockBytes = 128 * 1024;
/// About twenty microseconds of work.
constexpr int64_t multipliesPerTask = 1 << 20;
/// Steps of the depth in one iteration of the innermost loop.
constexpr int64_t unrolling = 4;

/// Splits a count into parts whose sizes differ by one at most.
struct EvenSplit {
  EvenSplit(const Dim &count, const Dim &largestPart)
      : count(count), parts(ceilDiv(count, max(largestPart, 1))) {}

  Dim getStart(KernelBuilder &builder, const Dim &part) const {
    return builder.let(floorDiv(part * builder.let(count), builder.let(max(parts, 1))));
  }

  Dim count, parts;
};

class TiledProduct {
public:
  TiledProduct(KernelBuilder &builder, const Product &product)
      : builder(builder), product(product), type(getElementType(product.op->getResult(0))),
        math(builder, type), rhs(builder.getBuffer(product.op->getOperand(1))),
        width(getShape(product.op->getOperand(1)).back().getConstantTerm()),
        lanes(builder.makeLanes(std::gcd(width, builder.target.getLanes(type)))),
        panels(ceilDiv(product.columns, width)),
        panelSize(product.runs * product.runLength * width) {
    // Rows are shared out among tiles of two heights, since one short last tile would leave the
    // multipliers waiting.
    height = builder.target.getTileRows(width / lanes.count);
    tiles = ceilDiv(product.rows, height);
    if (tiles.isStatic() && tiles != 0)
      height = ceilDiv(product.rows, tiles).getConstantTerm();
    totals = builder.allocate(math.getRegisterType(), height * width);
  }

  void emit() {
    Dim panelsPerBlock =
        min(floorDiv(blockBytes / getElementBytes(type), max(panelSize, 1)), panels);
    EvenSplit blocks(panels, panelsPerBlock);
    EvenSplit stripes(
        tiles, floorDiv(multipliesPerTask / height, max(panelSize * max(panelsPerBlock, 1), 1)));
    Shape task = builder.distribute({product.batches, blocks.parts, stripes.parts});
    Dim batch = task[0], firstPanel = blocks.getStart(builder, task[1]),
        endPanel = blocks.getStart(builder, task[1] + 1);
    Dim tallTiles = builder.let(max(product.rows - tiles * (height - 1), 0));
    Dim prefetchRate = builder.let(floorDiv(prefetchScale, max(tiles, 1)));

    builder.loop(
        stripes.getStart(builder, task[2]), stripes.getStart(builder, task[2] + 1), tiles,
        [&](const Dim &tile) {
          Dim firstRow = builder.let(tile * (height - 1) + min(tile, tallTiles));
          Dim rowCount = tallTiles == tiles
                             ? height
                             : builder.let(min(height - 1 + max(min(tallTiles - tile, 1), 0),
                                               product.rows - firstRow));
          builder.loop(firstPanel, endPanel, panels, [&](const Dim &panel) {
            // Each tile fetches its share of the next block.
            Dim progress =
                builder.let((tile * (endPanel - firstPanel) + panel - firstPanel) * panelSize);
            Position at = {batch,
                           firstRow,
                           (batch * panels + panel) * panelSize,
                           (batch * panels + endPanel) * panelSize,
                           progress,
                           prefetchRate};
            builder.branch(
                tallTiles == tiles ? builder.isLess(0, 1) : builder.isLess(tile, tallTiles),
                [&] { return emitTile(at, height); }, [&] { return emitTile(at, height - 1); });
            emitEpilogue(batch, firstRow, rowCount, panel);
          });
        });
  }

private:
  /// The unit of `Position::prefetchRate`.
  static constexpr int64_t prefetchScale = 1 << 12;

  struct Position {
    Dim batch, firstRow;
    Dim panelOffset, nextBlockOffset;
    Dim progress;     ///< How many elements of this block all tiles so far have read.
    Dim prefetchRate; ///< How many of the next block to fetch for each of them.
  };

  /// Leaves the tile's sums in `totals`.
  Values emitTile(const Position &at, int64_t rowCount) {
    SmallVector<Dim> rows;
    for (int64_t row : llvm::seq(rowCount))
      // A matrix with very few rows repeats its last one.
      rows.push_back(product.rows.isStatic()
                         ? at.firstRow + row
                         : builder.let(min(at.firstRow + row, product.rows - 1)));

    Values sums(rowCount * width / lanes.count, math.splat(0, lanes.count));
    sums = builder.reduce(0, product.runs, product.runs, sums,
                          [&](const Dim &run, ValueRange carried) {
                            auto readers = llvm::map_to_vector(rows, [&](const Dim &row) {
                              return product.findRun(at.batch, row, run);
                            });
                            return emitRun(at, readers, run * product.runLength * width, carried);
                          });
    for (auto [position, sum] : llvm::enumerate(sums))
      builder.store(sum, totals, int64_t(position) * lanes.count + lanes.lane, lanes);
    return {};
  }

  Values emitRun(const Position &at, ArrayRef<Product::RunReader> readers, const Dim &runOffset,
                 Values sums) {
    auto step = [&](const Dim &k, ValueRange carried) {
      return emitOuterProduct(readers, k, at.panelOffset + runOffset + k * width, carried);
    };
    Dim rounds = floorDiv(product.runLength, unrolling);
    sums = builder.reduce(0, rounds, rounds, sums, [&](const Dim &round, ValueRange carried) {
      emitPrefetch(at, runOffset + round * unrolling * width);
      Values updated = carried;
      for (int64_t k : llvm::seq(unrolling))
        updated = step(round * unrolling + k, updated);
      return updated;
    });
    return builder.reduce(rounds * unrolling, product.runLength, product.runLength, sums, step);
  }

  Values emitOuterProduct(ArrayRef<Product::RunReader> readers, const Dim &k, const Dim &offset,
                          Values sums) {
    Values columns;
    for (int64_t first = 0; first < width; first += lanes.count)
      columns.push_back(math.fromStorage(builder.load(rhs, offset + first + lanes.lane, lanes)));
    Value *sum = sums.begin();
    for (const Product::RunReader &read : readers)
      for (Value element = read(k, lanes); Value column : columns) {
        *sum = math.multiplyAdd(element, column, *sum);
        ++sum;
      }
    return sums;
  }

  void emitPrefetch(const Position &at, const Dim &offsetInPanel) {
    Dim fetched =
        floorDiv(builder.let(at.progress + offsetInPanel) * at.prefetchRate, prefetchScale);
    memref::PrefetchOp::create(builder, rhs, builder.emit(at.nextBlockOffset + fetched),
                               /*isWrite=*/false, /*localityHint=*/2, /*isDataCache=*/true);
  }

  /// One loop serves both heights, which keeps a long epilogue's code small.
  void emitEpilogue(const Dim &batch, const Dim &firstRow, const Dim &rowCount, const Dim &panel) {
    auto emitColumns = [&](const Dim &count) {
      builder.loop(0, rowCount, height, [&](const Dim &row) {
        builder.loopVectors(count, width, [&](const Dim &column, const Lanes &active) {
          Value sum = builder.load(totals, row * width + column, active);
          ElementEmitter(builder, active)
              .storeResults(product.op,
                            product.getResultIndex(batch, firstRow + row, panel * width + column),
                            sum);
        });
      });
      return Values();
    };
    Dim wholePanels = floorDiv(product.columns, width);
    builder.branch(
        builder.isLess(panel, wholePanels), [&] { return emitColumns(width); },
        [&] { return emitColumns(builder.let(product.columns - wholePanels * width)); });
  }

  KernelBuilder &builder;
  const Product &product;
  Type type;
  Arithmetic math;
  Value rhs, totals;
  int64_t width, height = 0;
  Lanes lanes;
  Dim panels, panelSize, tiles;
};

} // namespace

void emitTiledProduct(KernelBuilder &builder, const Product &product) {
  TiledProduct(builder, product).emit();
}

} // namespace dropforge
