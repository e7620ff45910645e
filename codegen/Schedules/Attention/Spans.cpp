#include "codegen/Schedules/Attention/Spans.h"

#include "codegen/Builder/ElementEmitter.h"

namespace dropforge {

Values startSpan(KernelBuilder &builder, VisibleKeysOp op, int64_t lanes) {
  Values span(spanReductions.size(), Arithmetic(builder, builder.getI64Type()).splat(0, lanes));
  span[SpanBegin] = builder.broadcast(builder.emit(getShape(op.getBias())[3], Lanes()), lanes);
  return span;
}

Values emitSpanTerms(KernelBuilder &builder, VisibleKeysOp op, const ScoreRow &row, const Dim &key,
                     const Lanes &lanes, Value greatest) {
  Dim keys = getShape(op.getBias())[3];
  Type i64 = builder.getI64Type();
  Arithmetic math(builder, builder.getF32Type()), flags(builder, builder.getI1Type()),
      integers(builder, i64);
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
    isPlain = flags.binary(BinaryKind::And, isPlain, emitter.emit(op.getMask(), row.getIndex(key)));
  Value zero = integers.splat(0, lanes.count);
  return {integers.select(isHidden, builder.emit(keys, lanes), builder.emit(key, lanes)),
          integers.select(isHidden, zero, builder.emit(key + 1, lanes)),
          integers.select(isHidden, zero, flags.cast(isPlain, i64)),
          flags.cast(flags.binary(BinaryKind::Xor, isHidden, isHard), i64)};
}

void storeSpan(KernelBuilder &builder, const Dim &number, Values totals) {
  Arithmetic integers(builder, builder.getI64Type()), flags(builder, builder.getI1Type());
  Value length = integers.sub(totals[SpanEnd], totals[SpanBegin]);
  totals[SpanHasBias] = flags.cast(integers.compare(Predicate::Lt, totals[SpanHasBias], length),
                                   builder.getI64Type());
  for (auto [field, value] : llvm::enumerate(totals))
    builder.store(value, builder.getResults()[0].second,
                  number * int64_t(totals.size()) + int64_t(field), Lanes());
}

} // namespace dropforge
