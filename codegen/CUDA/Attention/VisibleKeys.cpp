// The GPU's schedule for `df.visible_keys`: a team of threads makes two passes over each row.

#include "codegen/CUDA/Team.h"
#include "codegen/Schedules/Attention/Scores.h"

namespace dropforge {

static void scheduleVisibleKeys(GpuBuilder &builder, VisibleKeysOp op) {
  constexpr int64_t keysPerMember = 16;
  Shape rows = getShape(op.getBias());
  Dim keys = rows.pop_back_val();
  Arithmetic math(builder, builder.getF32Type()), integers(builder, builder.getI64Type());
  forEachTeam(builder, product(rows), keys, keysPerMember, [&](const Team &team) {
    Shape index = builder.unravel(team.item, rows);
    ScoreRow row = {index[0], index[1], index[2]};
    auto readBias = [&](const Dim &key) {
      return ElementEmitter(builder, Lanes()).emit(op.getBias(), row.getIndex(key));
    };
    Value greatest = builder.accumulate(team.share(keys), /*batch=*/2, math, BinaryKind::Max,
                                        math.identity(BinaryKind::Max, 1), readBias);
    greatest = team.combine(math, BinaryKind::Max, greatest);

    auto classify = [&](const Dim &key) {
      return emitSpanTerms(builder, op, row, key, Lanes(), greatest);
    };
    auto add = [&](const Dim &, ValueRange terms, Values totals) {
      for (auto [kind, total, term] : llvm::zip(spanReductions, totals, terms))
        total = integers.binary(kind, total, term);
      return totals;
    };
    Values span = builder.loopBatches(team.share(keys), /*batch=*/2, startSpan(builder, op, 1),
                                      classify, add);
    for (auto [kind, total] : llvm::zip(spanReductions, span))
      total = team.combine(integers, kind, total);
    team.inLeader([&] { storeSpan(builder, team.item, span); });
  });
}

static const RegisterGpuSchedule<VisibleKeysOp>
    visibleKeysSchedule(describeAttentionSchedule<VisibleKeysOp>(onGpu<scheduleVisibleKeys>));

} // namespace dropforge
