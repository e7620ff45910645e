// The schedules for the gradients of softmax and LayerNorm.

#include "codegen/Schedules/RowPasses.h"
#include "dropforge/IR/Ops/LayerNorm.h"
#include "dropforge/IR/Ops/Softmax.h"

namespace dropforge {

/// With `y` the forward result, `dx = y * (dy - sum(y * dy))`. For log-softmax, `dx = dy - exp(y) *
/// sum(dy)`.
static void scheduleSoftmaxGradient(KernelBuilder &builder, SoftmaxGradientOp op) {
  builder.forEachRow(op, [&](RowPasses &row) {
    Arithmetic &math = row.math;
    Value sum = row.reduce(BinaryKind::Add, [&](const Dim &position, const Lanes &lanes) {
      Value dy = row.computeFirstOperand(position, lanes);
      return op.getLog() ? dy : math.mul(dy, row.readSecondOperand(position, lanes));
    });
    row.storeResults([&](const Dim &position, const Lanes &lanes) {
      Value dy = row.readFirstOperand(position, lanes), y = row.readSecondOperand(position, lanes);
      return op.getLog()
                 ? math.sub(dy, row.apply(BinaryKind::Mul, math.unary(UnaryKind::Exp, y), sum))
                 : math.mul(y, row.apply(BinaryKind::Sub, dy, sum));
    });
  });
}

/// With `y` the normalised input, `dx = (dy - mean(dy) - y * mean(y * dy)) / deviation`. The
/// forward pass does not store the mean and the deviation, which are cheap to compute again while
/// the row is in cache. An RMSNorm has no term `mean(dy)`.
static void scheduleLayerNormGradient(KernelBuilder &builder, LayerNormGradientOp op) {
  builder.forEachRow(op, [&](RowPasses &row) {
    Arithmetic &math = row.math;
    auto readInput = std::bind_front(&RowPasses::readSecondOperand, &row);
    RowPasses::Moments moments =
        row.computeMoments(readInput, readInput, op.getEpsilon().convertToDouble(), op.getRms());
    auto normalize = [&](const Dim &position, const Lanes &lanes) {
      return row.normalize(readInput(position, lanes), moments);
    };
    auto computeDy = std::bind_front(&RowPasses::computeFirstOperand, &row);
    Value meanDy = op.getRms() ? nullptr : row.average(computeDy);
    Value meanYDy = row.average([&](const Dim &position, const Lanes &lanes) {
      Value dy = meanDy ? row.readFirstOperand(position, lanes) : computeDy(position, lanes);
      return math.mul(dy, normalize(position, lanes));
    });
    row.storeResults([&](const Dim &position, const Lanes &lanes) {
      Value dy = row.readFirstOperand(position, lanes);
      Value centred = meanDy ? row.apply(BinaryKind::Sub, dy, meanDy) : dy;
      Value difference =
          math.sub(centred, row.apply(BinaryKind::Mul, normalize(position, lanes), meanYDy));
      return row.apply(BinaryKind::Mul, difference, moments.scale);
    });
  });
}

static const RegisterRowSchedule<SoftmaxGradientOp>
    softmaxGradientSchedule(scheduleSoftmaxGradient);
static const RegisterRowSchedule<LayerNormGradientOp>
    layerNormGradientSchedule(scheduleLayerNormGradient);

} // namespace dropforge
