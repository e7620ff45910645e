#include "codegen/CUDA/Attention/BlockScores.h"

#include <numbers>

namespace dropforge {

BlockScores::Span BlockScores::readSpan(const ScoreRow &row) {
  if (!spans)
    return {{0, keyCount}, builder.emitBool(true)};
  auto readFlag = [&](SpanField field) {
    return builder.isLess(0, builder.bind(readSpanField(row, field), 2));
  };
  Value isSoft = readFlag(SpanIsSoft);
  auto readKey = [&](SpanField field, const Dim &ifSoft) {
    return tiles.builder.select(
        isSoft, ifSoft, builder.bind(readSpanField(row, field), keyCount + 1), keyCount + 1);
  };
  return {{readKey(SpanBegin, 0), readKey(SpanEnd, keyCount)},
          arith::OrIOp::create(builder, isSoft, readFlag(SpanHasBias))};
}

Value BlockScores::finish(Value scaled, const ScoreRow &row, const ClippedVector &someKeys) {
  const Lanes &lanes = someKeys.lanes;
  Span span = readSpan(row);
  Value score = softcap != 0 ? cap(scaled) : scaled;
  if (mask || bias)
    score = builder.branch(
        span.hasBias, [&] { return Values{addBias(score, row, someKeys.position, lanes)}; },
        [&] { return Values{score}; })[0];
  auto isBefore = [&](const Dim &key) {
    return vector::CreateMaskOp::create(builder, VectorType::get(lanes.count, builder.getI1Type()),
                                        builder.emit(key - someKeys.first));
  };
  Value hidden = math.splat(-HUGE_VAL, lanes.count);
  if (!spans)
    return mod(keyCount, std::max(tiles.rows, BlockTiles::columns)) == 0
               ? score
               : math.select(isBefore(keyCount), score, hidden);
  score = math.select(isBefore(span.end), score, hidden);
  return math.select(isBefore(span.begin), hidden, score);
}

Value BlockScores::exponentiate(Value score, Value greatest) {
  // The hardware's power of two takes one instruction, where an exact exponential takes twenty. It
  // is off by 2 units in the last place, and more only for weights too small to matter.
  int64_t lanes = getLaneCount(score);
  Value power = math.mul(math.sub(score, builder.broadcast(greatest, lanes)),
                         math.splat(std::numbers::log2e, lanes));
  Values results = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t lane) -> Value {
    Value exponent = vector::ExtractOp::create(builder, power, lane);
    return LLVM::CallIntrinsicOp::create(builder, exponent.getType(),
                                         builder.getStringAttr("llvm.nvvm.ex2.approx.ftz"),
                                         exponent)
        .getResults();
  });
  return vector::FromElementsOp::create(builder, power.getType(), results);
}

Interval BlockScores::cover(const Dim &count, const Dim &size,
                            function_ref<Interval(const Dim &)> getInterval) {
  if (!spans)
    return {0, ceilDiv(size, BlockTiles::columns)};
  Arithmetic integers(builder, builder.getI64Type());
  auto emitBounds = [&](const Interval &interval) {
    return Values{builder.emit(interval.begin, Lanes()), builder.emit(interval.end, Lanes())};
  };
  auto unite = [&](const Dim &, ValueRange first, ValueRange second) {
    return Values{integers.binary(BinaryKind::Min, first[0], second[0]),
                  integers.binary(BinaryKind::Max, first[1], second[1])};
  };
  Values bounds = tiles.builder.loopBatches(
      {mod(tiles.builder.getThread(), Gpu::warpSize), Gpu::warpSize, count}, /*batch=*/2,
      emitBounds({size, 0}), [&](const Dim &number) { return emitBounds(getInterval(number)); },
      unite);
  for (int64_t distance = Gpu::warpSize / 2; distance > 0; distance /= 2)
    bounds = unite(0, bounds, llvm::map_to_vector(bounds, [&](Value bound) {
                     return tiles.builder.shuffleXor(bound, distance);
                   }));
  auto toDim = [&](Value bound) {
    Value number = vector::ExtractOp::create(builder, bound, 0);
    return builder.bind(arith::IndexCastOp::create(builder, builder.getIndexType(), number),
                        size + 1);
  };
  Dim end = builder.let(ceilDiv(toDim(bounds[1]), BlockTiles::columns));
  return {builder.let(min(floorDiv(toDim(bounds[0]), BlockTiles::columns), end)), end};
}

Interval BlockScores::findKeyTiles(function_ref<ScoreRow(const Dim &)> getRow) {
  return cover(tiles.rows, keyCount,
               [&](const Dim &row) -> Interval { return readSpan(getRow(row)); });
}

Interval BlockScores::findQueryTiles(const Dim &batch, const Dim &head, const Dim &firstKey) {
  Dim count = getShape(queries)[1];
  return cover(count, count, [&](const Dim &query) -> Interval {
    Span span = readSpan({batch, head, query});
    Value seesAny = builder.isLess(max(span.begin, firstKey), min(span.end, firstKey + tiles.rows));
    return {tiles.builder.select(seesAny, query, count, count + 1),
            tiles.builder.select(seesAny, query + 1, 0, count + 1)};
  });
}

} // namespace dropforge
