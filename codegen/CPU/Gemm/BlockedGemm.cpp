// A tile is a few rows by one panel of columns, accumulated in registers. A task multiplies a
// stripe of tiles' rows by a block of panels that fits the second-level cache. Consecutive tasks
// share a block, so a thread reads each weight from memory once, and it fetches the next block
// while it computes. A panel too deep for the cache is taken in sections, and the stripe's sums
// wait on the stack in between.

#include "codegen/CPU/Gemm/BlockedGemm.h"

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
/// A product deeper than `longestPlainSum` is summed in chunks, which bounds its rounding error.
constexpr int64_t longestPlainSum = 4096, chunkDepth = 1024;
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
        blockSize(builder.target.l2Bytes / blocksInCache / getElementBytes(type)),
        registers(builder, type, width), panels(ceilDiv(product.columns, width)),
        panelSize(product.runs * product.runLength * width) {
    // Rows are shared out among tiles of two heights, since one short last tile would leave the
    // multipliers waiting.
    height = registers.getHeight();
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
    auto blocks = EvenSplit::bySize(panels, panelsPerBlock);
    Dim tilesPerStripe =
        sections > 1 ? tilesPerSectionedStripe
                     : builder.target.getItemsPerTask(product.batches * blocks.parts * tiles,
                                                      floorDiv(multipliesPerTask / height,
                                                               max(panelSize * panelsPerBlock, 1)));
    auto stripes = EvenSplit::bySize(tiles, tilesPerStripe);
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
    Dim progress;    ///< How many elements of the current one the tiles so far have read.
    Dim rate;        ///< How many to fetch for each of those.
    int64_t sharers; ///< How many tiles do so, at least.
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
    Dim length =
        ceilDiv(product.runLength, sections * RegisterTile::unrolling) * RegisterTile::unrolling;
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

    int64_t sharers =
        std::max<int64_t>(readers.getSize().getStatic().value_or(tilesPerSectionedStripe), 1);

    builder.loop(stripe.begin, stripe.end, tiles, [&](const Dim &index) {
      Dim firstRow = builder.let(index * (height - 1) + min(index, tallTiles));
      Dim rowCount = tallTiles == tiles
                         ? height
                         : builder.let(min(height - 1 + max(min(tallTiles - index, 1), 0),
                                           product.rows - firstRow));
      // Two heights cannot make up every small number, so a last tile may overlap the one before.
      Dim start = product.rows.isStatic()
                      ? firstRow
                      : builder.let(max(min(firstRow, product.rows - (height - 1)), 0));
      builder.loop(block.begin, block.end, panels, [&](const Dim &panel) {
        Dim earlier = (index - readers.begin) * block.getSize() + panel - block.begin;
        Tile tile = {.batch = batch,
                     .firstRow = start,
                     .panelOffset = (batch * panels + panel) * panelSize,
                     .totalsOffset = sections > 1 ? (index - stripe.begin) * height * width : 0,
                     .section = section,
                     .prefetch = {prefetchStart,
                                  builder.let(earlier * inPanel.getSize()) - inPanel.begin,
                                  prefetchRate, sharers}};
        auto emitWhole = [&] {
          builder.when(
              builder.isLess(tallTiles == tiles ? -1 : index, tallTiles),
              [&] { emitTile(tile, countUp(start, height)); },
              [&] { emitTile(tile, countUp(start, height - 1)); });
        };
        builder.when(builder.isLess(height - 2, product.rows), emitWhole, [&] { emitPairs(tile); });
        builder.when(
            builder.isLess(section.number, sections - 1), [] {},
            [&] { emitEpilogue(tile, {firstRow - start, firstRow - start + rowCount}, panel); });
      });
    });
  }

  static Shape countUp(const Dim &first, int64_t count) {
    return llvm::map_to_vector<4>(llvm::seq(count), [&](int64_t row) { return first + row; });
  }

  /// For too few rows to fill a tile, as in decoding a token. That is bound by memory.
  void emitPairs(Tile tile) {
    tile.prefetch.sharers = 1;
    builder.loop(0, ceilDiv(product.rows, 2), height, [&](const Dim &pair) {
      tile.totalsOffset = 2 * pair * width;
      emitTile(tile, {2 * pair, builder.let(min(2 * pair + 1, product.rows - 1))});
    });
  }

  /// Adds one section to the tile's sums in `totals`. Its chunks are numbered from the section's
  /// number on, so only the very first has 0.
  void emitTile(const Tile &tile, ArrayRef<Dim> rows) {
    const Section &section = tile.section;
    if (isKnownLessOrEqual(product.runs * product.runLength, sections * longestPlainSum))
      return emitChunk(tile, rows, section);
    Dim runsPerChunk = max(floorDiv(chunkDepth, max(product.runLength, 1)), 1);
    Dim runChunks =
            product.runs == 1 ? 1 : builder.let(ceilDiv(section.runs.getSize(), runsPerChunk)),
        stepChunks = builder.let(max(ceilDiv(section.steps.getSize(), chunkDepth), 1));
    auto cut = [&](const Range &whole, const Dim &chunks, const Dim &length, const Dim &chunk) {
      Dim begin = whole.begin + chunk * length;
      return chunks == 1 ? whole : Range{begin, builder.let(min(begin + length, whole.end))};
    };
    builder.loop(0, runChunks, runChunks, [&](const Dim &outer) {
      builder.loop(0, stepChunks, stepChunks, [&](const Dim &inner) {
        emitChunk(tile, rows,
                  {section.number + outer + inner,
                   cut(section.runs, runChunks, runsPerChunk, outer),
                   cut(section.steps, stepChunks, chunkDepth, inner)});
      });
    });
  }

  void emitChunk(const Tile &tile, ArrayRef<Dim> rows, const Section &chunk) {
    auto addRun = [&](const Dim &run, ValueRange sums) {
      auto readers = llvm::map_to_vector(
          rows, [&](const Dim &row) { return product.findRun(tile.batch, row, run); });
      auto locate = [&](const Dim &k) { return (run * product.runLength + k) * width; };
      auto readPanel = [&](const Dim &k, const Dim &column, const Lanes &lanes) {
        return math.fromStorage(builder.load(rhs, tile.panelOffset + locate(k) + column, lanes));
      };
      auto prefetch = [&](const Dim &k) { emitPrefetch(tile.prefetch, locate(k)); };
      const Range &steps = chunk.steps;
      return registers.add(
          {readers, readPanel, steps.begin, steps.end, product.runLength, prefetch}, sums);
    };
    const Range &runs = chunk.runs;
    registers.emit(int64_t(rows.size()), {totals, tile.totalsOffset, width},
                   builder.isLess(0, chunk.number), [&](const Values &sums) {
                     return builder.reduce(runs.begin, runs.end, product.runs, sums, addRun);
                   });
  }

  void emitPrefetch(const Prefetch &prefetch, const Dim &offsetInPanel) {
    // A lone tile reads its panels in one stream, which the hardware follows better on its own.
    if (prefetch.sharers == 1)
      return;
    Dim fetched = builder.let(
        floorDiv(builder.let(prefetch.progress + offsetInPanel) * prefetch.rate, prefetchScale));
    int64_t line = bufferAlignment / getElementBytes(type);
    for (int64_t ahead = 0; ahead * prefetch.sharers < RegisterTile::unrolling * width;
         ahead += line)
      builder.prefetch(rhs, prefetch.start + fetched + ahead);
  }

  /// One loop serves both heights, which keeps a long epilogue's code small.
  void emitEpilogue(const Tile &tile, const Range &rows, const Dim &panel) {
    auto emitColumns = [&](const Dim &count) {
      builder.loop(rows.begin, rows.end, height, [&](const Dim &row) {
        builder.loopVectors(count, width, [&](const Dim &column, const Lanes &active) {
          Value sum = builder.load(totals, tile.totalsOffset + row * width + column, active);
          Shape index =
              product.getResultIndex(tile.batch, tile.firstRow + row, panel * width + column);
          ElementEmitter(builder, active).storeResults(product.op, index, sum);
        });
      });
    };
    Dim wholePanels = floorDiv(product.columns, width);
    builder.when(
        builder.isLess(panel, wholePanels), [&] { emitColumns(width); },
        [&] { emitColumns(builder.let(product.columns - wholePanels * width)); });
  }

  KernelBuilder &builder;
  const Product &product;
  Type type;
  Arithmetic math;
  Value rhs, totals;
  int64_t width, blockSize, height = 0, sections = 1;
  RegisterTile registers;
  Dim panels, panelSize, tiles;
};

} // namespace

void emitTiledProduct(KernelBuilder &builder, const Product &product) {
  TiledProduct(builder, product).emit();
}

} // namespace dropforge
