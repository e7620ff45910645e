// The GPU's schedule for `df.scatter`.

#include "codegen/Schedules/Scatter.h"

namespace dropforge {

static void scheduleScatter(KernelBuilder &builder, ScatterOp op) {
  // Every part reads every index, but a GPU needs many warps to be busy, however short the rows
  // are.
  constexpr int64_t maxParts = 1024;
  emitScatter(builder, op, [&](const Dim &wanted, const Dim &) { return min(wanted, maxParts); });
}

static const RegisterGpuSchedule<ScatterOp> scatterSchedule(describeScatter(scheduleScatter));

} // namespace dropforge
