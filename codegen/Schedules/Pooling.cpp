// The schedule for `df.pool`: max pooling and average pooling.

#include "codegen/Schedules/SlidingWindow.h"

#include "dropforge/IR/Ops/Pool.h"

namespace dropforge {

static void schedulePool(KernelBuilder &builder, PoolOp op) {
  bool isMax = op.getKind() == PoolKind::Max;
  Type type =
      isMax ? getElementType(op) : chooseWindowSumType(builder, getElementType(op), op.getWindow());
  Arithmetic inputMath(builder, getElementType(op)), math(builder, type);
  BinaryKind combiner = isMax ? BinaryKind::Max : BinaryKind::Add;
  auto start = [&](const Dim &, const Lanes &lanes) {
    return Values{math.identity(combiner, lanes.count)};
  };
  auto update = [&](ValueRange accumulators, Value input, ArrayRef<Dim>, const Lanes &) {
    return Values{math.binary(combiner, accumulators[0], inputMath.cast(input, type))};
  };
  emitSlidingWindow(builder, op, op.getWindow(),
                    {start, update, isMax ? std::nullopt : std::optional(op.getKind()), type});
}

static const RegisterSchedule<PoolOp> poolSchedule({.emit = schedulePool});

} // namespace dropforge
