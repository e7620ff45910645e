// The schedules for softmax and LayerNorm.

#include "codegen/Schedules/RowPasses.h"
#include "dropforge/IR/Ops/LayerNorm.h"
#include "dropforge/IR/Ops/Softmax.h"

namespace dropforge {

/// Three passes: the maximum, the sum of `exp(x - maximum)`, and the results. Plain softmax saves
/// the exponentials for the last pass, and log-softmax does not need them again.
static void scheduleSoftmax(KernelBuilder &builder, SoftmaxOp op) {
  builder.forEachRow(op, [&](RowPasses &row) {
    Arithmetic &math = row.math;
    Value maximum =
        row.reduce(BinaryKind::Max, std::bind_front(&RowPasses::computeFirstOperand, &row));
    auto shift = [&](const Dim &position, const Lanes &lanes) {
      return row.apply(BinaryKind::Sub, row.readFirstOperand(position, lanes), maximum);
    };
    auto exponentiate = [&](const Dim &position, const Lanes &lanes) {
      return math.unary(UnaryKind::Exp, shift(position, lanes));
    };
    Value total = row.reduce(BinaryKind::Add, [&](const Dim &position, const Lanes &lanes) {
      Value exponential = exponentiate(position, lanes);
      return op.getLog() ? exponential : row.save(exponential, position, lanes);
    });
    total = op.getLog() ? math.unary(UnaryKind::Log, total) : math.div(math.splat(1, 1), total);
    row.storeResults([&](const Dim &position, const Lanes &lanes) {
      return op.getLog()
                 ? row.apply(BinaryKind::Sub, shift(position, lanes), total)
                 : row.apply(BinaryKind::Mul, row.readSaved(position, lanes, exponentiate), total);
    });
  });
}

/// Three passes: the mean, the variance, and the results. An RMSNorm skips the first.
static void scheduleLayerNorm(KernelBuilder &builder, LayerNormOp op) {
  builder.forEachRow(op, [&](RowPasses &row) {
    RowPasses::Moments moments =
        row.computeMoments(std::bind_front(&RowPasses::computeFirstOperand, &row),
                           std::bind_front(&RowPasses::readFirstOperand, &row),
                           op.getEpsilon().convertToDouble(), op.getRms());
    row.storeResults([&](const Dim &position, const Lanes &lanes) {
      return row.normalize(row.readFirstOperand(position, lanes), moments);
    });
  });
}

static const RegisterRowSchedule<SoftmaxOp> softmaxSchedule(scheduleSoftmax);
static const RegisterRowSchedule<LayerNormOp> layerNormSchedule(scheduleLayerNorm);

} // namespace dropforge
