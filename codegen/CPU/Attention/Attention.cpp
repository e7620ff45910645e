// The CPU's schedules for `df.attention`, after FlashAttention and Flash-Decoding.
//
// The query heads that share a head of the keys are interleaved into one list of rows, so they read
// each key and value together. A task takes some of those rows through some of the keys:
//
//   task  for each example, part of the keys, head of the keys, and block of rows
//           for each block of keys that any row sees      pack its keys, and copy its values
//             for each tile of rows that sees any of it
//               scores = queries * transpose(keys)        a tile's scores stay in the L1 cache
//               the soft cap, the mask and the bias
//               the running softmax, and the dropout
//               weighted += exponentials * values
//           divide by the sums, and store
//
// A single query has too few rows to pay for packing, and its time is that of reading the KV cache.
// Its schedule has the same loops, but reads the keys and the values in place, and prefetches them.

#include "dropforge/IR/Ops/Attention.h"

#include "codegen/CPU/Attention/RunningSoftmax.h"
#include "codegen/CPU/Attention/Scoring.h"

namespace dropforge {
namespace {

/// Packing a block of keys takes less time than one tile of rows does, so a task wants many tiles.
/// It has at least the first number if there are as many, and at most the second.
constexpr int64_t fewestTilesPerTask = 16, mostTilesPerTask = 32;

int64_t knob(const char *n) { return getenv(n) ? atoi(getenv(n)) : n[1] == 'D' ? 16 : 0; }
class AttentionSchedule {
public:
  AttentionSchedule(KernelBuilder &builder, AttentionOp op)
      : builder(builder), op(op), tiles(builder), math(tiles.math), scoring(tiles, op),
        shape(getShape(op.getQueries())), parts(op.isSplit() ? getShape(op.getOutput())[0] : 1) {}

  void emit() {
    Dim keyHeads = getShape(scoring.keys)[2], rowCount = shape[1] * scoring.groupSize;
    Dim rowTiles = ceilDiv(rowCount, tiles.tileRows);
    Dim wanted = ceilDiv(Target::wantedTasks, max(shape[0] * keyHeads * parts, 1));
    Dim rowBlocks = max(ceilDiv(rowTiles, mostTilesPerTask),
                        min(floorDiv(rowTiles, fewestTilesPerTask), wanted));
    if (shape[1] == 1)
      rowBlocks = 1;
    Shape task = knob("ORD") ? builder.distribute({shape[0], keyHeads, parts, rowBlocks})
                             : builder.distribute({shape[0], parts, keyHeads, rowBlocks});
    if (knob("ORD"))
      std::swap(task[1], task[2]);
    part = task[1];
    keys = {scoring.keys, task[0], task[2]};
    values = {scoring.values, task[0], task[2]};

    auto emitSingleQuery = [&] {
      // A group that is too large for one tile is cut evenly.
      auto count = int64_t(llvm::divideCeil(scoring.groupSize, tiles.tileRows));
      emitTask({0, scoring.groupSize}, int64_t(llvm::divideCeil(scoring.groupSize, count)), count,
               /*packs=*/false);
    };
    auto emitTiled = [&] {
      Dim divisor = builder.let(max(rowBlocks, 1));
      auto getBound = [&](const Dim &block) {
        return builder.let(min(floorDiv(block * rowTiles, divisor) * tiles.tileRows, rowCount));
      };
      emitTask({getBound(task[3]), getBound(task[3] + 1)}, tiles.tileRows, mostTilesPerTask,
               /*packs=*/true);
    };
    // An attention that was not split has many queries, or else few keys.
    bool mayHaveOneQuery =
        shape[1] == 1 || (op.isSplit() && scoring.groupSize <= mostTilesPerTask * tiles.tileRows);
    builder.when(mayHaveOneQuery ? builder.isLess(shape[1], 2) : builder.emitBool(false),
                 emitSingleQuery, emitTiled);
  }

private:
  /// Computes the given rows, of which there are at most `mostTiles` tiles.
  void emitTask(const Range &own, int64_t tileRows, int64_t mostTiles, bool packs) {
    Dim count = builder.let(own.getSize()), tileCount = builder.let(ceilDiv(count, tileRows));
    // The last tile is filled up with copies of the last row.
    ScoreRows rows = {count, [&](const Dim &number) -> ScoreRow {
                        Dim row = builder.let(min(own.begin + number, own.end - 1));
                        return {keys.batch,
                                keys.head * scoring.groupSize + mod(row, scoring.groupSize),
                                floorDiv(row, scoring.groupSize)};
                      }};
    StackMatrix queries = tiles.allocate(mostTiles * tileRows, keys.getSize());
    RunningSoftmax softmax(tiles, mostTiles * tileRows, values.getSize());
    builder.loop(0, tileCount * tileRows, tileCount * tileRows, [&](const Dim &number) {
      ScoreRow row = rows.get(number);
      Head head = {scoring.queries, row.batch, row.head};
      if (packs)
        tiles.prefetch(head, row.query + prefetchedRows);
      tiles.copyRow(head, row.query, queries.from(number), scoring.scale);
      softmax.begin(number, readSink(row));
    });

    int64_t keysPerBlock = tiles.chooseKeysPerBlock(4 * (keys.getSize() + values.getSize()));
    StackMatrix scores = tiles.allocateScores(tileRows, keysPerBlock);
    Value packedKeys = packs ? tiles.allocatePacked(keysPerBlock, keys.getSize()) : nullptr;
    StackMatrix copiedValues =
        packs ? tiles.allocate(keysPerBlock, values.getSize()) : StackMatrix{};
    // All parts must agree on which keys they divide, and they do since they have the same rows.
    scoring.chooseSkipping(rows, keys, /*boundsScores=*/packs && !op.isSplit());
    scoring.forEachBlock(
        getPart(scoring.findVisibleVectors(rows)), keysPerBlock, [&](const KeyBlock &block) {
          if (packs) {
            tiles.pack(keys, block.vectors, packedKeys);
            tiles.copyRows(values, block.firstKey, block.keyCount, copiedValues);
          }
          builder.loop(0, tileCount, mostTiles, [&](const Dim &tile) {
            Dim first = tile * tileRows;
            ScoreRows tileOfRows = rows.slice(first, tileRows);
            Range vectors = scoring.findVisibleVectors(tileOfRows, block);
            builder.when(builder.isLess(vectors.begin, vectors.end), [&] {
              if (packs)
                tiles.multiplyByPacked(queries.from(first), tileRows, packedKeys, keys.getSize(),
                                       vectors, scores);
              else
                multiplyInPlace(queries.from(first), tileRows, block, vectors, scores);
              weigh(softmax, first, tileOfRows, block, vectors, scores);

              auto readWeight = std::bind_front(&AttentionTiles::load, &tiles, scores);
              auto readValue = [&](const Dim &key, const Dim &column, const Lanes &lanes) {
                if (knob("VD") && column == lanes.lane)
                  tiles.prefetch(values, block.firstKey + key + knob("VD"));
                if (knob("KV") && column == lanes.lane)
                  tiles.prefetch(keys, block.firstKey + key + block.keyCount);
                return tiles.read(values, block.firstKey + key, column, lanes);
              };
              Range depth = scoring.getKeys(block, vectors);
              StackMatrix sums = softmax.weighted.from(first);
              if (packs)
                tiles.accumulate(readWeight, tileRows, copiedValues, depth, sums);
              else
                tiles.accumulate(readWeight, tileRows, readValue, values.getSize(), depth, sums);
            });
          });
        });
    builder.loop(0, count, count,
                 [&](const Dim &number) { storeRow(softmax, number, rows.get(number)); });
  }

  /// This task's share of `vectors`.
  Range getPart(const Range &vectors) {
    Dim count = builder.let(vectors.getSize()), divisor = builder.let(parts);
    auto getBound = [&](const Dim &number) {
      return builder.let(vectors.begin + floorDiv(number * count, divisor));
    };
    return {getBound(part), getBound(part + 1)};
  }

  /// The score that starts the row's softmax. Only the first part counts it.
  Value readSink(const ScoreRow &row) {
    auto none = [&] { return Values{math.splat(-HUGE_VAL, 1)}; };
    auto read = [&] {
      if (op.getSinks())
        return Values{
            ElementEmitter(builder, Lanes()).emit(op.getSinks(), {row.batch, row.head, row.query})};
      // With no keys at all the output is an empty sum, which a sink of 0 gives too.
      return builder.branch(builder.isLess(0, scoring.keyCount), none,
                            [&] { return Values{math.splat(0, 1)}; });
    };
    return builder.branch(builder.isLess(0, part), none, read)[0];
  }

  /// Computes a tile's products from keys that come straight from memory.
  void multiplyInPlace(const StackMatrix &queries, int64_t rows, const KeyBlock &block,
                       const Range &vectors, const StackMatrix &products) {
    builder.loop(vectors.begin, vectors.end, vectors.end, [&](const Dim &vector) {
      Dim column = vector * tiles.width, firstKey = builder.let(block.firstKey + column);
      tiles.multiplyInPlace(queries, rows, keys, firstKey, products.from(0, column),
                            [&](const Dim &key) {
                              if (knob("KD"))
                                tiles.prefetch(keys, key + knob("KD"));
                              if (knob("VK"))
                                tiles.prefetch(values, key);
                            });
    });
  }

  /// Turns a tile's products into the weights of the values.
  void weigh(RunningSoftmax &softmax, const Dim &first, const ScoreRows &rows,
             const KeyBlock &block, const Range &vectors, const StackMatrix &scores) {
    builder.loop(0, rows.count, rows.count, [&](const Dim &row) {
      scoring.finishScores(rows.get(row), block, vectors, scores.from(row));
    });
    softmax.update(first, rows.count.getConstantTerm(), scores, vectors);
    if (!scoring.dropout)
      return;
    builder.loop(0, rows.count, rows.count, [&](const Dim &number) {
      ScoreRow row = rows.get(number);
      scoring.forEachKey(block, vectors, [&](const Dim &column, const Lanes &lanes) {
        Value factor = scoring.read(scoring.dropout, row, block.firstKey + column, lanes);
        tiles.store(math.mul(tiles.load(scores, number, column, lanes), factor), scores, number,
                    column, lanes);
      });
    });
  }

  void storeRow(RunningSoftmax &softmax, const Dim &number, const ScoreRow &row) {
    Dim position =
        linearize({part, row.batch, row.query, row.head}, {parts, shape[0], shape[1], shape[2]});
    auto [maximum, sum] = softmax.getStatistics(number);
    if (Value statistics = findResultBuffer(builder, op.getStatistics())) {
      builder.store(maximum, statistics, 2 * position, Lanes());
      builder.store(sum, statistics, 2 * position + 1, Lanes());
    }
    if (Value output = findResultBuffer(builder, op.getOutput()))
      builder.loopVectors(
          values.getSize(), tiles.width, [&](const Dim &column, const Lanes &lanes) {
            Value vector = tiles.load(softmax.weighted, number, column, lanes);
            if (!op.isSplit())
              vector = normalizeRow(builder, vector, sum, op.getNanToZero());
            builder.store(vector, output, position * values.getSize() + column, lanes);
          });
  }

  KernelBuilder &builder;
  AttentionOp op;
  AttentionTiles tiles;
  Arithmetic &math;
  Scoring scoring;
  Shape shape; ///< Of the queries.
  Dim parts, part;
  Head keys, values; ///< This task's.
};

void scheduleAttention(KernelBuilder &builder, AttentionOp op) {
  AttentionSchedule(builder, op).emit();
}

/// Counts the hidden keys too, since only the run knows them.
MultiplyAdds countMultiplyAdds(AttentionOp op) {
  Shape queries = getShape(op.getQueries()), values = getShape(op.getValues());
  return {product(ArrayRef(queries).drop_back()) * (queries[3] + values[3]), values[1]};
}

} // namespace

static const RegisterSchedule<AttentionOp>
    attentionSchedule(describeAttentionSchedule(scheduleAttention, countMultiplyAdds));

} // namespace dropforge
