// The CPU's schedule for `df.scatter`.

#include "codegen/Schedules/Scatter.h"

namespace dropforge {

static void scheduleScatter(KernelBuilder &builder, ScatterOp op) {
  // Every part reads every index. So a table gets at most one part for each two vectors that an
  // index updates, and the search for indices then costs less than the updates.
  constexpr int64_t maxParts = 16;
  int64_t lanes = builder.target.getLanes(getElementType(op));
  emitScatter(builder, op, [&](const Dim &wanted, const Dim &rowLength) {
    return min(min(wanted, floorDiv(rowLength, 2 * lanes)), maxParts);
  });
}

static const RegisterSchedule<ScatterOp> scatterSchedule(describeScatter(scheduleScatter));

} // namespace dropforge
