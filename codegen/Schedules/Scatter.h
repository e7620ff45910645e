// The loop nest for `df.scatter`, which is also the gradient of a gather.
//
// The result is seen as `[tables, rows, rowLength]`, where the rows are the axes that the indices
// address. Each table is split into *parts* of consecutive rows, and one task owns each part. It
// copies the base's rows, and then goes through all indices in order and applies the updates that
// fall in its part. So no atomics are needed, and repeated indices give the same result in every
// run. The price is that every part reads every index.

#ifndef DROPFORGE_CODEGEN_SCHEDULES_SCATTER_H
#define DROPFORGE_CODEGEN_SCHEDULES_SCATTER_H

#include "codegen/Schedules/Schedule.h"
#include "dropforge/IR/Ops/Scatter.h"

namespace dropforge {

/// Decides how many parts a table has. `wanted` is the number that gives tasks of the usual size.
using ScatterPartLimit = function_ref<Dim(const Dim &wanted, const Dim &rowLength)>;

void emitScatter(KernelBuilder &builder, ScatterOp op, ScatterPartLimit limitParts);

/// Describes a schedule that calls `emitScatter`. An element may be updated many times, so no
/// epilogue can follow.
constexpr Schedule<ScatterOp> describeScatter(void (*emit)(KernelBuilder &, ScatterOp)) noexcept {
  return {.emit = emit,
          .firstOperand = Prologue::Broadcasts,
          .otherOperands = Prologue::Broadcasts,
          .epilogue = Epilogue::None};
}

} // namespace dropforge

#endif
