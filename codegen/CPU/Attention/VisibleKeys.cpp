// The CPU's schedule for `df.visible_keys`: one pass over a row for its greatest bias, and one for
// the keys that are not far below that.

#include "codegen/CPU/RowVectors.h"
#include "codegen/Schedules/Attention/Scores.h"

namespace dropforge {

/// Returns the totals of one row's `spanReductions`, as vectors of one `i64`.
static Values findSpan(KernelBuilder &builder, VisibleKeysOp op, const ScoreRow &row) {
  Dim keys = getShape(op.getBias())[3];
  Arithmetic math(builder, builder.getF32Type()), integers(builder, builder.getI64Type());
  int64_t width = builder.target.getLanes(builder.getF32Type());
  Value greatest = math.combineLanes(
      BinaryKind::Max,
      accumulateRow(builder, math, BinaryKind::Max, keys, math.identity(BinaryKind::Max, width),
                    [&](const Dim &key, const Lanes &lanes) {
                      return ElementEmitter(builder, lanes).emit(op.getBias(), row.getIndex(key));
                    }));

  auto addKeys = [&](const Dim &key, const Lanes &lanes, Values found) {
    Values terms = emitSpanTerms(builder, op, row, key, lanes, greatest);
    for (auto [kind, total, term] : llvm::zip(spanReductions, found, terms))
      total = integers.binary(kind, total, padLanes(builder, integers, kind, term, lanes, width));
    return found;
  };
  Values span = builder.loopVectorsCarrying(keys, width, startSpan(builder, op, width), addKeys);
  for (auto [kind, total] : llvm::zip(spanReductions, span))
    total = integers.combineLanes(kind, total);
  return span;
}

static void scheduleVisibleKeys(KernelBuilder &builder, VisibleKeysOp op) {
  Shape rows = getShape(op.getBias());
  Dim keys = rows.pop_back_val();
  builder.distribute(
      product(rows), floorDiv(Target::elementsPerTask, max(keys, 1)), [&](const Dim &number) {
        Shape index = builder.unravel(number, rows);
        storeSpan(builder, number, findSpan(builder, op, {index[0], index[1], index[2]}));
      });
}

static const RegisterSchedule<VisibleKeysOp>
    visibleKeysSchedule(describeAttentionSchedule(scheduleVisibleKeys));

} // namespace dropforge
