// The schedules for the gradients of softmax and LayerNorm.

#include "codegen/Schedules/RowPasses.h"
#include "dropforge/IR/Ops/LayerNorm.h"
#include "dropforge/IR/Ops/Softmax.h"

namespace dropforge {

/// `y * (dy - sum(y * dy))`, or for the logarithm, `dy - exp(y) * sum(dy)`.
static void scheduleSoftmaxGradient(KernelBuilder &builder, SoftmaxGradientOp op) {
  forEachRow(builder, op, [&](Row &row) {
    Arithmetic &math = row.math;
    Value sum = row.reduce(BinaryKind::Add, [&](const Dim &position, const Lanes &lanes) {
      Value dy = row.readFirst(position, lanes);
      return op.getLog() ? dy : math.mul(dy, row.readSecond(position, lanes));
    });
    row.finish([&](const Dim &position, const Lanes &lanes) {
      Value dy = row.read(position, lanes), y = row.readSecond(position, lanes);
      return op.getLog()
                 ? math.sub(dy, row.apply(BinaryKind::Mul, math.unary(UnaryKind::Exp, y), sum))
                 : math.mul(y, row.apply(BinaryKind::Sub, dy, sum));
    });
  });
}

/// `(dy - mean(dy) - y * mean(y * dy)) / deviation`. The moments are found again, while the row is
/// in cache.
static void scheduleLayerNormGradient(KernelBuilder &builder, LayerNormGradientOp op) {
  forEachRow(builder, op, [&](Row &row) {
    Arithmetic &math = row.math;
    auto readInput = std::bind_front(&Row::readSecond, &row);
    Row::Moments moments = row.findMoments(readInput, readInput, op.getEpsilon().convertToDouble());
    auto normalize = [&](const Dim &position, const Lanes &lanes) {
      return row.normalize(readInput(position, lanes), moments);
    };
    Value level = row.average(std::bind_front(&Row::readFirst, &row));
    Value slope = row.average([&](const Dim &position, const Lanes &lanes) {
      Value dy = row.read(position, lanes);
      return math.mul(dy, normalize(position, lanes));
    });
    row.finish([&](const Dim &position, const Lanes &lanes) {
      Value centred = row.apply(BinaryKind::Sub, row.read(position, lanes), level);
      Value flat = math.sub(centred, row.apply(BinaryKind::Mul, normalize(position, lanes), slope));
      return row.apply(BinaryKind::Mul, flat, moments.scale);
    });
  });
}

static const RegisterSchedule<SoftmaxGradientOp>
    softmaxGradientSchedule(describeRowSchedule(scheduleSoftmaxGradient));
static const RegisterSchedule<LayerNormGradientOp>
    layerNormGradientSchedule(describeRowSchedule(scheduleLayerNormGradient));

} // namespace dropforge
