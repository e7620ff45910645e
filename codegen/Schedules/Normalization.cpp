// The schedules for layers that reduce a row and then rescale it.

#include "codegen/Schedules/RowPasses.h"
#include "dropforge/IR/Ops/LayerNorm.h"
#include "dropforge/IR/Ops/Softmax.h"

namespace dropforge {

static void scheduleSoftmax(KernelBuilder &builder, SoftmaxOp op) {
  forEachRow(builder, op, [&](Row &row) {
    Arithmetic &math = row.math;
    Value highest = row.reduce(BinaryKind::Max, std::bind_front(&Row::readFirst, &row));
    auto shift = [&](const Dim &position, const Lanes &lanes) {
      return row.apply(BinaryKind::Sub, row.read(position, lanes), highest);
    };
    Value total = row.reduce(BinaryKind::Add, [&](const Dim &position, const Lanes &lanes) {
      Value exponential = math.unary(UnaryKind::Exp, shift(position, lanes));
      return op.getLog() ? exponential : row.keep(exponential, position, lanes);
    });
    total = op.getLog() ? math.unary(UnaryKind::Log, total) : math.div(math.splat(1, 1), total);
    row.finish([&](const Dim &position, const Lanes &lanes) {
      return op.getLog() ? row.apply(BinaryKind::Sub, shift(position, lanes), total)
                         : row.apply(BinaryKind::Mul, row.readKept(position, lanes), total);
    });
  });
}

static void scheduleLayerNorm(KernelBuilder &builder, LayerNormOp op) {
  forEachRow(builder, op, [&](Row &row) {
    Row::Moments moments =
        row.findMoments(std::bind_front(&Row::readFirst, &row), std::bind_front(&Row::read, &row),
                        op.getEpsilon().convertToDouble());
    row.finish([&](const Dim &position, const Lanes &lanes) {
      return row.normalize(row.read(position, lanes), moments);
    });
  });
}

static const RegisterSchedule<SoftmaxOp> softmaxSchedule(describeRowSchedule(scheduleSoftmax));
static const RegisterSchedule<LayerNormOp>
    layerNormSchedule(describeRowSchedule(scheduleLayerNorm));

} // namespace dropforge
