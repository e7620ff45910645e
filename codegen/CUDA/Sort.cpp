// The GPU's schedule for `df.sort` and `df.merge_runs`.
//
// An element's place in the sorted row is the number of elements that precede it. A team counts
// those for each element, so all elements are independent, and nothing is moved twice. In a sorted
// run, the count is a binary search. An unsorted row is runs of one element, which takes quadratic
// work, so `--df-split-into-stages` leaves only short ones.

#include "dropforge/IR/Ops/Sort.h"
#include "codegen/CUDA/Team.h"
#include "codegen/Schedules/Schedule.h"
#include "codegen/Schedules/SortKey.h"
#include "dropforge/IR/Ops/Stages.h"

namespace dropforge {
namespace {

/// Each row of the input of `op` is `runs` sorted runs of `runLength` elements.
void emitRanks(GpuBuilder &builder, auto op, const Dim &runs, const Dim &runLength) {
  Shape shape = getShape(op);
  Dim count = shape.pop_back_val(), length = runs * runLength;
  Type i64 = builder.getI64Type();
  Arithmetic counts(builder, i64);
  int64_t firstStep = 1;
  while (firstStep < INT32_MAX && !isKnownLess(runLength, 2 * firstStep))
    firstStep *= 2;

  forEachTeam(
      builder, product(shape) * length, runs, runLength == 1 ? 32 : 4, [&](const Team &team) {
        Shape own = builder.unravel(team.item, {product(shape), length});
        auto readKey = [&](const Dim &position) {
          return emitSortKey(builder, op.getInput(), own[0] * length + position, Lanes(),
                             op.getDescending());
        };
        Value key = readKey(own[1]);
        // Equal elements go by their positions, which makes the sort stable.
        auto precedes = [&](const Dim &position) {
          Value other = readKey(position);
          Value isBelow = arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, other, key),
                isNotAbove = arith::CmpIOp::create(builder, arith::CmpIPredicate::ule, other, key);
          return vector::ExtractOp::create(
              builder, counts.select(builder.isLess(position, own[1]), isNotAbove, isBelow), 0);
        };
        auto countInRun = [&](const Dim &run) {
          Dim found = 0;
          for (int64_t step = firstStep; step > 0; step /= 2) {
            Dim tried = builder.bind(builder.emit(min(found + step, runLength) - 1), runLength);
            found =
                builder.select(precedes(run * runLength + tried), tried + 1, found, runLength + 1);
          }
          return builder.emit(found, Lanes());
        };
        Value total = builder.accumulate(team.share(runs), runLength == 1 ? 4 : 2, counts,
                                         BinaryKind::Add, counts.splat(0, 1), countInRun);
        total = vector::ExtractOp::create(builder, team.combine(counts, BinaryKind::Add, total), 0);
        Dim rank = builder.bind(arith::IndexCastOp::create(builder, builder.getIndexType(), total),
                                length);
        team.inLeader([&] {
          builder.when(builder.isLess(rank, count), [&] {
            builder.store(builder.emit(own[1], Lanes()), builder.getResults()[0].second,
                          own[0] * count + rank, Lanes());
          });
        });
      });
}

void scheduleSort(GpuBuilder &builder, SortOp op) {
  emitRanks(builder, op, getShape(op.getInput()).back(), 1);
}

void scheduleMergeRuns(GpuBuilder &builder, MergeRunsOp op) {
  Shape shape = getShape(op.getInput());
  emitRanks(builder, op, shape[shape.size() - 2], shape.back());
}

const RegisterGpuSchedule<SortOp> sortSchedule({.emit = onGpu<scheduleSort>,
                                                .epilogue = Epilogue::None});
const RegisterSchedule<MergeRunsOp> mergeSchedule({.emit = onGpu<scheduleMergeRuns>,
                                                   .verify = verifyOnGpu,
                                                   .epilogue = Epilogue::None});

} // namespace
} // namespace dropforge
