// A tile is a few rows by one panel of columns, accumulated in registers. A task multiplies a
// stripe of tiles' rows by a block of panels that fits the second-level cache. Consecutive tasks
// share a block, so a thread reads each weight from memory once, and it fetches the next block
// while it computes. A panel too deep for the cache is taken in sections, and the stripe's sums
// wait on the stack in between.

#include "codegen/CPU/TiledProduct.h"

namespace dropforge {
namespace {

/// The cache also holds the next block and the passing rows.
constexpr int64_t blocksInCache = 4;
/// A panel of up to this many blocks is taken whole.
constexpr int64_t mostBlocksInPanel = 3;
/// About twenty microseconds of work.
constexpr int64_t multipliesPerTask = 1 << 20;
/// How often a section is used before the next one replaces it.
constexpr int64_t tilesPerSectionedStripe = 16;
/// Steps of the depth in one iteration of the innermost loop.
constexpr int64_t unrolling = 4;
/// The unit of `Prefetch::rate`.
constexpr int64_t prefetchScale = 1 << 12;

struct Range {
  Dim begin, end;
  Dim getSize() const { return end - begin; }
};

/// Splits a count into parts whose sizes differ by one at most.
struct EvenSplit {
  static EvenSplit bySize(const Dim &count, const Dim &largestPart) {
    return {count, ceilDiv(count, max(largestPart, 1))};
  }

  Range getPart(KernelBuilder &builder, const Dim &part) const {
    Dim total = builder.let(count), divisor = builder.let(max(parts, 1));
    Dim begin = builder.let(floorDiv(part * total, divisor));
    if (mod(total, divisor) == 0)
      return {begin, begin + floorDiv(total, divisor)};
    return {begin, builder.let(floorDiv((part + 1) * total, divisor))};
  }

  Dim count, parts;
};

class TiledProduct {
public:
  TiledProduct(KernelBuilder &builder, const Product &product)
      : builder(builder), product(product), type(getElementType(product.op->getResult(0))),
        math(builder, type), rhs(builder.getBuffer(product.op->getOperand(1))),
        width(getShape(product.op->getOperand(1)).back().getConstantTerm()),
        blockSize(builder.target.cacheBytes / blocksInCache / getElementBytes(type)),
        lanes(builder.makeLanes(std::gcd(width, builder.target.getLanes(type)))),
        panels(ceilDiv(product.columns, width)),
        panelSize(product.runs * product.runLength * width) {
    // Rows are shared out among tiles of two heights, since one short last tile would leave the
    // multipliers waiting.
    height = builder.target.getTileRows(width / lanes.count);
    tiles = ceilDiv(product.rows, height);
    if (tiles.isStatic() && tiles != 0)
      height = ceilDiv(product.rows, tiles).getConstantTerm();
    if (panelSize.isStatic() && tiles != 1 && isKnownLess(mostBlocksInPanel * blockSize, panelSize))
      sections = ceilDiv(panelSize, blockSize).getConstantTerm();
    if (product.runs != 1)
      sections = std::min(sections, product.runs.getConstantTerm());
    totals = builder.allocate(math.getRegisterType(),
                              (sections > 1 ? tilesPerSectionedStripe : 1) * height * width);
  }

  void emit() {
    Dim panelsPerBlock = max(min(floorDiv(blockSize, max(panelSize, 1)), panels), 1);
    Dim tilesPerStripe =
        sections > 1 ? tilesPerSectionedStripe
                     : floorDiv(multipliesPerTask / height, max(panelSize * panelsPerBlock, 1));
    auto blocks = EvenSplit::bySize(panels, panelsPerBlock),
         stripes = EvenSplit::bySize(tiles, tilesPerStripe);
    Shape task = builder.distribute({product.batches, blocks.parts, stripes.parts});
    Range block = blocks.getPart(builder, task[1]), stripe = stripes.getPart(builder, task[2]);
    builder.loop(0, sections, sections, [&](const Dim &number) {
      emitSection(task[0], block, stripe, findSection(number));
    });
  }

private:
  /// A part of the depth: whole runs, or a part of the only run.
  struct Section {
    Dim number;
    Range runs, steps;
  };

  /// The next block or section follows the current one in memory.
  struct Prefetch {
    Dim start;
    Dim progress; ///< How many elements of the current one the tiles so far have read.
    Dim rate;     ///< How many to fetch for each of those.
  };

  struct Tile {
    Dim batch, firstRow;
    Dim panelOffset, totalsOffset;
    Section section;
    Prefetch prefetch;
  };

  Section findSection(const Dim &number) {
    if (product.runs != 1 || sections == 1)
      return {number,
              EvenSplit{product.runs, sections}.getPart(builder, number),
              {0, product.runLength}};
    Dim length = ceilDiv(product.runLength, sections * unrolling) * unrolling;
    return {number,
            {0, 1},
            {number * length, builder.let(min((number + 1) * length, product.runLength))}};
  }

  void emitSection(const Dim &batch, const Range &block, const Range &stripe,
                   const Section &section) {
    Dim tallTiles = builder.let(max(product.rows - tiles * (height - 1), 0));
    Range inPanel = {(section.runs.begin * product.runLength + section.steps.begin) * width,
                     ((section.runs.end - 1) * product.runLength + section.steps.end) * width};
    // The tiles that read this data each fetch their share of what comes next.
    Range readers = sections > 1 ? stripe : Range{0, tiles};
    Dim prefetchStart = (batch * panels + block.end - 1) * panelSize + inPanel.end;
    Dim prefetchRate = builder.let(floorDiv(prefetchScale, max(readers.getSize(), 1)));

    builder.loop(stripe.begin, stripe.end, tiles, [&](const Dim &index) {
      Dim firstRow = builder.let(index * (height - 1) + min(index, tallTiles));
      Dim rowCount = tallTiles == tiles
                         ? height
                         : builder.let(min(height - 1 + max(min(tallTiles - index, 1), 0),
                                           product.rows - firstRow));
      builder.loop(block.begin, block.end, panels, [&](const Dim &panel) {
        Dim earlier = (index - readers.begin) * block.getSize() + panel - block.begin;
        Tile tile = {.batch = batch,
                     .firstRow = firstRow,
                     .panelOffset = (batch * panels + panel) * panelSize,
                     .totalsOffset = sections > 1 ? (index - stripe.begin) * height * width : 0,
                     .section = section,
                     .prefetch = {prefetchStart,
                                  builder.let(earlier * inPanel.getSize()) - inPanel.begin,
                                  prefetchRate}};
        builder.branch(
            builder.isLess(tallTiles == tiles ? -1 : index, tallTiles),
            [&] { return emitTile(tile, height); }, [&] { return emitTile(tile, height - 1); });
        builder.branch(
            builder.isLess(section.number, sections - 1), [] { return Values(); },
            [&] { return emitEpilogue(tile, rowCount, panel); });
      });
    });
  }

  /// Adds one section to the tile's sums in `totals`.
  Values emitTile(const Tile &tile, int64_t rowCount) {
    SmallVector<Dim> rows;
    for (int64_t row : llvm::seq(rowCount))
      // A matrix with very few rows repeats its last one.
      rows.push_back(product.rows.isStatic()
                         ? tile.firstRow + row
                         : builder.let(min(tile.firstRow + row, product.rows - 1)));
    auto offsets =
        llvm::map_to_vector(llvm::seq(rowCount * width / lanes.count), [&](int64_t vector) {
          return tile.totalsOffset + vector * lanes.count + lanes.lane;
        });

    auto resume = [&] {
      return llvm::map_to_vector<6>(
          offsets, [&](const Dim &offset) { return builder.load(totals, offset, lanes); });
    };
    Values sums = builder.branch(builder.isLess(0, tile.section.number), resume, [&] {
      return Values(offsets.size(), math.splat(0, lanes.count));
    });
    const Range &runs = tile.section.runs;
    sums = builder.reduce(runs.begin, runs.end, product.runs, sums,
                          [&](const Dim &run, ValueRange carried) {
                            auto readers = llvm::map_to_vector(rows, [&](const Dim &row) {
                              return product.findRun(tile.batch, row, run);
                            });
                            return emitRun(tile, readers, run * product.runLength * width, carried);
                          });
    for (auto [sum, offset] : llvm::zip(sums, offsets))
      builder.store(sum, totals, offset, lanes);
    return {};
  }

  Values emitRun(const Tile &tile, ArrayRef<Product::RunReader> readers, const Dim &runOffset,
                 Values sums) {
    auto step = [&](const Dim &k, ValueRange carried) {
      return emitOuterProduct(readers, k, tile.panelOffset + runOffset + k * width, carried);
    };
    const Range &steps = tile.section.steps;
    Range rounds = {floorDiv(steps.begin, unrolling), floorDiv(steps.end, unrolling)};
    sums = builder.reduce(rounds.begin, rounds.end, floorDiv(product.runLength, unrolling), sums,
                          [&](const Dim &round, ValueRange carried) {
                            emitPrefetch(tile.prefetch, runOffset + round * unrolling * width);
                            Values updated = carried;
                            for (int64_t k : llvm::seq(unrolling))
                              updated = step(round * unrolling + k, updated);
                            return updated;
                          });
    if (mod(product.runLength, unrolling) == 0)
      return sums;
    return builder.reduce(max(rounds.end * unrolling, steps.begin), steps.end, product.runLength,
                          sums, step);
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

  void emitPrefetch(const Prefetch &prefetch, const Dim &offsetInPanel) {
    Dim fetched =
        floorDiv(builder.let(prefetch.progress + offsetInPanel) * prefetch.rate, prefetchScale);
    builder.prefetch(rhs, prefetch.start + fetched);
  }

  /// One loop serves both heights, which keeps a long epilogue's code small.
  Values emitEpilogue(const Tile &tile, const Dim &rowCount, const Dim &panel) {
    auto emitColumns = [&](const Dim &count) {
      builder.loop(0, rowCount, height, [&](const Dim &row) {
        builder.loopVectors(count, width, [&](const Dim &column, const Lanes &active) {
          Value sum = builder.load(totals, tile.totalsOffset + row * width + column, active);
          Shape index =
              product.getResultIndex(tile.batch, tile.firstRow + row, panel * width + column);
          ElementEmitter(builder, active).storeResults(product.op, index, sum);
        });
      });
      return Values();
    };
    Dim wholePanels = floorDiv(product.columns, width);
    return builder.branch(
        builder.isLess(panel, wholePanels), [&] { return emitColumns(width); },
        [&] { return emitColumns(builder.let(product.columns - wholePanels * width)); });
  }

  KernelBuilder &builder;
  const Product &product;
  Type type;
  Arithmetic math;
  Value rhs, totals;
  int64_t width, blockSize, height = 0, sections = 1;
  Lanes lanes;
  Dim panels, panelSize, tiles;
};

} // namespace

void emitTiledProduct(KernelBuilder &builder, const Product &product) {
  TiledProduct(builder, product).emit();
}

} // namespace dropforge
