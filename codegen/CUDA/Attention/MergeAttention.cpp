// The GPU's schedule for `df.merge_attention`. A long past has a hundred parts and few rows, so a
// team of threads shares the parts of each vector of the result.

#include "codegen/CUDA/Team.h"
#include "codegen/Schedules/Attention/Scores.h"

namespace dropforge {

static void scheduleMergeAttention(GpuBuilder &builder, MergeAttentionOp op) {
  constexpr int64_t mostMembers = 16, partsInFlight = 4;
  Shape shape = getShape(op);
  Dim parts = getShape(op.getParts())[0], size = shape.pop_back_val(), rows = product(shape);
  int64_t width = findPowerOfTwoFactor(size, Gpu::accessBytes / sizeof(float));
  Dim count = rows * floorDiv(size, width);
  // A prompt has one part and many rows, so there each thread takes a vector of its own.
  Dim isShared = min(floorDiv(parts, partsInFlight + 1), 1);
  Dim blocks = isShared * ceilDiv(count, Gpu::blockThreads / mostMembers) +
               (1 - isShared) * ceilDiv(count, Gpu::blockThreads);
  Dim block = builder.distributeBlocks(blocks, Gpu::blockThreads)[0];
  builder.preferRegistersToOccupancy();

  Arithmetic math(builder, builder.getF32Type());
  auto merge = [&](int64_t members) {
    Team team(builder, Team::Column, members, block, count);
    Lanes lanes = builder.makeLanes(width);
    Shape position = builder.unravel(team.item, {rows, floorDiv(size, width)});
    Dim row = position[0], column = position[1] * width + lanes.lane;
    auto read = [&](Value tensor, const Dim &part, const Dim &last, const Lanes &own) {
      return builder.load(builder.getBuffer(tensor),
                          (part * rows + row) * getShape(tensor).back() + last, own);
    };
    auto readGreatest = [&](const Dim &part) { return read(op.getStatistics(), part, 0, Lanes()); };
    Value greatest = builder.accumulate(team.share(parts), partsInFlight, math, BinaryKind::Max,
                                        math.identity(BinaryKind::Max, 1), readGreatest);
    greatest = team.combine(math, BinaryKind::Max, greatest);

    auto fetch = [&](const Dim &part) {
      return Values{read(op.getParts(), part, column, lanes),
                    read(op.getStatistics(), part, 1, Lanes()), readGreatest(part)};
    };
    auto add = [&](const Dim &, ValueRange part, ValueRange totals) {
      Value decay = math.unary(UnaryKind::Exp, math.sub(part[2], greatest));
      return Values{math.multiplyAdd(part[0], builder.broadcast(decay, width), totals[0]),
                    math.multiplyAdd(part[1], decay, totals[1])};
    };
    Values totals = builder.loopBatches(team.share(parts), partsInFlight,
                                        Values{math.splat(0, width), math.splat(0, 1)}, fetch, add);
    for (Value &total : totals)
      total = team.combine(math, BinaryKind::Add, total);
    team.inLeader([&] {
      Shape index = builder.unravel(row, shape);
      index.push_back(column);
      ElementEmitter(builder, lanes)
          .storeResults(op, index, normalizeRow(builder, totals[0], totals[1], ZeroedRows(op)));
    });
  };
  builder.when(
      builder.isLess(partsInFlight, parts), [&] { merge(mostMembers); }, [&] { merge(1); });
}

static const RegisterGpuSchedule<MergeAttentionOp>
    mergeAttentionSchedule({.emit = onGpu<scheduleMergeAttention>});

} // namespace dropforge
