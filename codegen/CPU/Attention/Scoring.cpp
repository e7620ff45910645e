#include "codegen/CPU/Attention/Scoring.h"

#include "codegen/CPU/RowVectors.h"

namespace dropforge {

Dim Scoring::getSpanField(const ScoreRow &row, SpanField field, const Dim &fallback) {
  if (!spans)
    return fallback;
  Value found = readSpanField(row, field);
  return builder.bind(arith::SelectOp::create(builder, skips, found, builder.emit(fallback)),
                      keyCount + 2);
}

Value Scoring::areScoresSmall(const ScoreRows &rows, const Head &keyHead) {
  auto findLargest = [&](const Dim &count, AttentionTiles::Reader element) {
    auto addRow = [&](const Dim &row, ValueRange largest) {
      return Values{accumulateRow(builder, math, BinaryKind::Max, keyHead.getSize(), largest[0],
                                  [&](const Dim &column, const Lanes &lanes) {
                                    return math.unary(UnaryKind::Abs, element(row, column, lanes));
                                  })};
    };
    return math.combineLanes(
        BinaryKind::Max,
        builder.loopCarrying(0, count, count, math.splat(0, tiles.width), addRow)[0]);
  };
  Value query =
      findLargest(rows.count, [&](const Dim &number, const Dim &column, const Lanes &lanes) {
        ScoreRow row = rows.get(number);
        return tiles.read({queries, row.batch, row.head}, row.query, column, lanes);
      });
  Value key = findLargest(keyCount, std::bind_front(&AttentionTiles::read, &tiles, keyHead));
  // Two scores differ by at most twice the bound, and what is left of the gap must underflow `exp`.
  constexpr double underflow = 104;
  Value spread = math.mul(math.mul(query, key),
                          math.splat(2 * std::abs(scale) * double(keyHead.getSize()), 1));
  return vector::ExtractOp::create(
      builder, math.compare(Predicate::Lt, spread, math.splat(softHidingGap - underflow, 1)), 0);
}

void Scoring::chooseSkipping(const ScoreRows &rows, const Head &keyHead, Value boundsScores) {
  if (!spans)
    return;
  Value isSoft = builder.loopCarrying(
      0, rows.count, rows.count, builder.emit(0), [&](const Dim &row, ValueRange found) {
        return Values{
            arith::OrIOp::create(builder, found[0], readSpanField(rows.get(row), SpanIsSoft))};
      })[0];
  auto decideSoft = [&] {
    return builder.branch(
        boundsScores, [&] { return Values{areScoresSmall(rows, keyHead)}; },
        [&] { return Values{builder.emitBool(false)}; });
  };
  skips = builder.branch(builder.isLess(0, builder.bind(isSoft, 2)), decideSoft,
                         [&] { return Values{builder.emitBool(true)}; })[0];
}

Range Scoring::findVisibleVectors(const ScoreRows &rows) {
  if (!spans)
    return {0, ceilDiv(keyCount, tiles.width)};
  auto bindKey = [&](Value key) { return builder.bind(key, keyCount + 1); };
  Values span = builder.loopCarrying(
      0, rows.count, rows.count, Values{builder.emit(keyCount), builder.emit(0)},
      [&](const Dim &number, ValueRange so) {
        ScoreRow row = rows.get(number);
        Dim begin = getSpanField(row, SpanBegin, 0), end = getSpanField(row, SpanEnd, keyCount);
        return Values{builder.emit(min(bindKey(so[0]), begin)),
                      builder.emit(max(bindKey(so[1]), end))};
      });
  Dim end = builder.let(ceilDiv(bindKey(span[1]), tiles.width));
  return {builder.let(min(floorDiv(bindKey(span[0]), tiles.width), end)), end};
}

Range Scoring::findVisibleVectors(const ScoreRows &rows, const KeyBlock &block) {
  if (!spans)
    return {0, builder.let(block.vectors.getSize())};
  Range all = findVisibleVectors(rows);
  auto clamp = [&](const Dim &vector) {
    return builder.let(max(min(vector, block.vectors.end) - block.vectors.begin, 0));
  };
  return {clamp(all.begin), clamp(all.end)};
}

void Scoring::forEachBlock(const Range &vectors, int64_t keysPerBlock,
                           function_ref<void(const KeyBlock &)> body) {
  int64_t perBlock = keysPerBlock / tiles.width;
  Dim blocks = builder.let(ceilDiv(builder.let(vectors.getSize()), perBlock));
  builder.loop(0, blocks, blocks, [&](const Dim &block) {
    Dim begin = builder.let(vectors.begin + block * perBlock);
    Dim end = builder.let(min(begin + perBlock, vectors.end));
    body({{begin, end},
          begin * tiles.width,
          builder.let(min(end * tiles.width, keyCount) - begin * tiles.width)});
  });
}

Range Scoring::getKeys(const KeyBlock &block, const Range &vectors) {
  Dim begin = vectors.begin * tiles.width;
  return {begin, builder.let(max(min(vectors.end * tiles.width, block.keyCount), begin))};
}

void Scoring::finishScores(const ScoreRow &row, const KeyBlock &block, const Range &vectors,
                           const StackMatrix &scores) {
  int64_t width = tiles.width;
  auto update = [&](const Dim &begin, const Dim &count,
                    function_ref<Value(Value, const Dim &, const Lanes &)> function) {
    builder.loopVectors(count, width, [&](const Dim &position, const Lanes &lanes) {
      Dim column = begin + position;
      tiles.store(function(tiles.load(scores, 0, column, lanes), column, lanes), scores, 0, column,
                  lanes);
    });
  };
  auto countKeys = [&](const Dim &begin, const Dim &end) {
    return builder.let(max(end - begin, 0)) * width;
  };
  if (softcap != 0)
    update(vectors.begin * width, countKeys(vectors.begin, vectors.end),
           [&](Value products, const Dim &, const Lanes &) { return cap(products); });

  // The row's own span, in columns.
  auto getColumn = [&](const Dim &key) {
    return builder.let(max(min(key - block.firstKey, vectors.end * width), vectors.begin * width));
  };
  Dim begin = getColumn(getSpanField(row, SpanBegin, 0)),
      end = getColumn(getSpanField(row, SpanEnd, keyCount));
  auto addBiasAt = [&](Value score, const Dim &column, const Lanes &lanes) {
    return addBias(score, row, block.firstKey + column, lanes);
  };
  if (mask || bias)
    builder.when(builder.isLess(0, getSpanField(row, SpanHasBias, 1)),
                 [&] { update(begin, builder.let(max(end - begin, 0)), addBiasAt); });

  // Only the vectors at the two ends of the span need hiding.
  auto hide = [&](Value score, const Dim &column, const Lanes &lanes) {
    Type i32 = builder.getIntegerType(32, /*isSigned=*/false);
    Arithmetic indices(builder, i32);
    auto emit = [&](const Dim &value) { return indices.fromIndices(builder.emit(value, lanes)); };
    Value isSeen = indices.compare(Predicate::Lt, emit(column - begin), emit(max(end - begin, 0)));
    return math.select(isSeen, score, math.splat(-HUGE_VAL, width));
  };
  if (spans)
    update(vectors.begin * width, countKeys(vectors.begin, ceilDiv(begin, width)), hide);
  Dim last = builder.let(floorDiv(end, width));
  update(last * width, countKeys(last, vectors.end), hide);
}

void Scoring::forEachKey(const KeyBlock &block, const Range &vectors,
                         function_ref<void(Dim, const Lanes &)> body) {
  // A Philox block serves 8 elements and takes 64-bit lanes, so 4 vectors of floats fill a
  // register.
  Range columns = getKeys(block, vectors);
  builder.loopVectors(
      builder.let(columns.getSize()), (factors ? 4 : 1) * tiles.width,
      [&](const Dim &position, const Lanes &lanes) { body(columns.begin + position, lanes); });
}

} // namespace dropforge
