// The CPU's schedule for `df.visible_keys`: one pass over a row for its greatest bias, and one for
// the keys that are not far below that.

#include "codegen/CPU/Attention/Scoring.h"
#include "codegen/CPU/RowVectors.h"
#include "dropforge/IR/Ops/Attention.h"

namespace dropforge {

/// Returns the numbers of one row's span, as vectors of one `i64`.
static Values findSpan(KernelBuilder &builder, VisibleKeysOp op, const ScoreRow &row) {
  Dim keys = getShape(op.getBias())[3];
  Type i64 = builder.getI64Type();
  Arithmetic math(builder, builder.getF32Type()), flags(builder, builder.getI1Type()),
      integers(builder, i64);
  int64_t width = builder.target.getLanes(builder.getF32Type());
  Value greatest = math.combineLanes(
      BinaryKind::Max,
      accumulateRow(builder, math, BinaryKind::Max, keys, math.identity(BinaryKind::Max, width),
                    [&](const Dim &key, const Lanes &lanes) {
                      return ElementEmitter(builder, lanes).emit(op.getBias(), row.getIndex(key));
                    }));

  // These reduce the first visible key, the end of them, the number of those that have no bias, and
  // whether any key is softly hidden.
  constexpr std::array kinds = {BinaryKind::Min, BinaryKind::Max, BinaryKind::Add, BinaryKind::Or};
  auto addKeys = [&](const Dim &key, const Lanes &lanes, Values found) {
    ElementEmitter emitter(builder, lanes);
    Value bias = emitter.emit(op.getBias(), row.getIndex(key));
    auto is = [&](Predicate predicate, Value x, double y) {
      return math.compare(predicate, x, math.splat(y, lanes.count));
    };
    Value gap = math.sub(bias, builder.broadcast(greatest, lanes.count));
    Value isHidden = flags.binary(BinaryKind::Or, is(Predicate::Lt, gap, -softHidingGap),
                                  is(Predicate::Eq, bias, -HUGE_VAL));
    Value isHard = flags.binary(BinaryKind::Or, is(Predicate::Lt, gap, -hardHidingGap),
                                is(Predicate::Eq, bias, -HUGE_VAL));
    Value isPlain = is(Predicate::Eq, bias, 0);
    if (op.getMask())
      isPlain =
          flags.binary(BinaryKind::And, isPlain, emitter.emit(op.getMask(), row.getIndex(key)));
    Value zero = integers.splat(0, lanes.count);
    Values terms = {integers.select(isHidden, builder.emit(keys, lanes), builder.emit(key, lanes)),
                    integers.select(isHidden, zero, builder.emit(key + 1, lanes)),
                    integers.select(isHidden, zero, flags.cast(isPlain, i64)),
                    flags.cast(flags.binary(BinaryKind::Xor, isHidden, isHard), i64)};
    for (auto [kind, total, term] : llvm::zip(kinds, found, terms))
      total = integers.binary(kind, total, padLanes(builder, integers, kind, term, lanes, width));
    return found;
  };
  Values span(kinds.size(), integers.splat(0, width));
  span[SpanBegin] = builder.broadcast(builder.emit(keys, Lanes()), width);
  span = builder.loopVectorsCarrying(keys, width, span, addKeys);
  for (auto [kind, total] : llvm::zip(kinds, span))
    total = integers.combineLanes(kind, total);
  Value length = integers.sub(span[SpanEnd], span[SpanBegin]);
  span[SpanHasBias] = flags.cast(integers.compare(Predicate::Lt, span[SpanHasBias], length), i64);
  return span;
}

static void scheduleVisibleKeys(KernelBuilder &builder, VisibleKeysOp op) {
  Shape rows = getShape(op.getBias());
  Dim keys = rows.pop_back_val();
  builder.distribute(product(rows), floorDiv(builder.elementsPerTask, max(keys, 1)),
                     [&](const Dim &number) {
                       Shape index = builder.unravel(number, rows);
                       Values span = findSpan(builder, op, {index[0], index[1], index[2]});
                       for (auto [field, value] : llvm::enumerate(span))
                         builder.store(value, builder.getResults()[0].second,
                                       number * int64_t(span.size()) + int64_t(field), Lanes());
                     });
}

static const RegisterSchedule<VisibleKeysOp>
    visibleKeysSchedule(describeAttentionSchedule(scheduleVisibleKeys));

} // namespace dropforge
