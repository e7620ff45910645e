// The CPU's schedule for `df.merge_attention`.

#include "codegen/Schedules/Attention/Scores.h"

namespace dropforge {

static void scheduleMergeAttention(KernelBuilder &builder, MergeAttentionOp op) {
  Shape shape = getShape(op);
  Dim parts = getShape(op.getParts())[0], size = shape.pop_back_val(), rows = product(shape);
  Arithmetic math(builder, builder.getF32Type());
  Value statistics = builder.getBuffer(op.getStatistics()),
        outputs = builder.getBuffer(op.getParts());
  auto mergeRow = [&](const Dim &row) {
    auto readStatistic = [&](const Dim &part, int64_t number) {
      return builder.load(statistics, 2 * (part * rows + row) + number, Lanes());
    };
    Value greatest = builder.loopCarrying(
        1, parts, parts, readStatistic(0, 0), [&](const Dim &part, ValueRange so) {
          return Values{math.binary(BinaryKind::Max, so[0], readStatistic(part, 0))};
        })[0];
    Shape index = builder.unravel(row, shape);
    index.emplace_back();
    int64_t width = builder.target.getWidth(builder.getF32Type(), 4);
    builder.loopVectors(size, width, [&](const Dim &column, const Lanes &lanes) {
      auto addPart = [&](const Dim &part, ValueRange so) {
        Value decay = math.unary(UnaryKind::Exp, math.sub(readStatistic(part, 0), greatest));
        Value weighted = builder.load(outputs, (part * rows + row) * size + column, lanes);
        return Values{math.multiplyAdd(weighted, builder.broadcast(decay, lanes.count), so[0]),
                      math.multiplyAdd(readStatistic(part, 1), decay, so[1])};
      };
      Values totals = builder.loopCarrying(
          0, parts, parts, Values{math.splat(0, lanes.count), math.splat(0, 1)}, addPart);
      index.back() = column;
      ElementEmitter(builder, lanes)
          .storeResults(op, index, normalizeRow(builder, totals[0], totals[1], ZeroedRows(op)));
    });
  };
  // One step of decoding is a single task, and so needs no barrier.
  Dim tasks =
      max(min(floorDiv(rows * parts * size, 2 * Target::elementsPerTask), rows), min(rows, 1));
  Dim task = builder.distribute(tasks)[0], divisor = builder.let(max(tasks, 1));
  builder.loop(floorDiv(task * rows, divisor), floorDiv((task + 1) * rows, divisor), rows,
               mergeRow);
}

static const RegisterSchedule<MergeAttentionOp>
    mergeAttentionSchedule({.emit = scheduleMergeAttention});

} // namespace dropforge
