// The CPU's schedule for `df.scatter`, in which a task owns each part of a table.

#include "codegen/Schedules/Scatter.h"

namespace dropforge {

static void scheduleScatter(KernelBuilder &builder, ScatterOp op) {
  ScatterOperands operands(builder, op);
  Arithmetic math(builder, getElementType(op));
  int64_t width = builder.target.getLanes(getElementType(op));
  Value result = builder.getResults()[0].second;
  auto emitPart = [&](const Dim &table, const Dim &first, const Dim &end) {
    builder.loopVectors(builder.let((end - first) * operands.rowLength), width,
                        [&](const Dim &position, const Lanes &lanes) {
                          Dim offset = operands.getOffset(table, first) + position;
                          builder.store(operands.readBase(offset, lanes), result, offset, lanes);
                        });
    builder.loop(0, operands.lookups, operands.lookups, [&](const Dim &lookup) {
      auto [row, isValid] = operands.readRow(lookup);
      auto apply = [&](const Dim &position, const Lanes &lanes) {
        Value update = operands.readUpdate(table, lookup, position, lanes);
        Dim offset = operands.getOffset(table, row) + position;
        if (std::optional<BinaryKind> kind = getCombiner(op.getKind()))
          update =
              math.binary(*kind, math.fromStorage(builder.load(result, offset, lanes)), update);
        builder.store(math.toStorage(update), result, offset, lanes);
      };
      builder.when(
          arith::AndIOp::create(builder, isValid, builder.isWithin(row - first, end - first)),
          [&] { builder.loopVectors(operands.rowLength, width, apply); });
    });
  };

  // Every part reads every index. So a table gets at most one part for each two vectors that an
  // index updates, and the search for indices then costs less than the updates.
  constexpr int64_t maxParts = 16;
  Dim size = max(operands.rows * operands.rowLength, 1);
  Dim wanted =
      min(floorDiv(size, Target::elementsPerTask), floorDiv(operands.rowLength, 2 * width));
  Dim parts = max(min(wanted, maxParts), 1);
  builder.distribute(
      operands.tables * parts, floorDiv(Target::elementsPerTask, size), [&](const Dim &item) {
        Shape position = builder.unravel(item, {operands.tables, builder.let(parts)});
        auto getBound = [&](const Dim &part) {
          return builder.let(floorDiv(part * operands.rows, builder.let(parts)));
        };
        emitPart(position[0], getBound(position[1]), getBound(position[1] + 1));
      });
}

static const RegisterSchedule<ScatterOp> scatterSchedule(describeScatter(scheduleScatter));

} // namespace dropforge
