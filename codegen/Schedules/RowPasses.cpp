#include "codegen/Schedules/RowPasses.h"

namespace dropforge {

RowPasses::RowPasses(KernelBuilder &builder, Operation *op, const Dim &number)
    : math(builder, getElementType(op->getResult(0))), builder(builder), op(op),
      shape(getShape(op->getResult(0))), start(number * shape.back()),
      outer(delinearize(number, ArrayRef(shape).drop_back())) {}

RowPasses::Moments RowPasses::computeMoments(RowFunction first, RowFunction again, double epsilon,
                                             bool isRms) {
  auto computeScale = [&](RowFunction centred) {
    Value variance = average([&](const Dim &position, const Lanes &lanes) {
      Value x = centred(position, lanes);
      return math.mul(x, x);
    });
    Value deviation = math.unary(UnaryKind::Sqrt, math.add(variance, math.splat(epsilon, 1)));
    return math.div(math.splat(1, 1), deviation);
  };
  if (isRms)
    return {nullptr, computeScale(first), nullptr};

  Mean mean = computeMean(first);
  // The variance takes a second pass, since `mean(x²) - mean(x)²` cancels badly if the mean is
  // large.
  Value scale = computeScale([&](const Dim &position, const Lanes &lanes) {
    return apply(BinaryKind::Sub, again(position, lanes), mean.rounded);
  });
  return {mean.rounded, scale, mean.error ? math.mul(mean.error, scale) : nullptr};
}

Value RowPasses::normalize(Value vector, const Moments &moments) {
  Value centred = moments.mean ? apply(BinaryKind::Sub, vector, moments.mean) : vector;
  if (!moments.meanError)
    return apply(BinaryKind::Mul, centred, moments.scale);
  Value scale = builder.broadcast(moments.scale, getLaneCount(vector));
  return math.multiplyAdd(
      centred, scale,
      builder.broadcast(math.unary(UnaryKind::Neg, moments.meanError), getLaneCount(vector)));
}

Shape RowPasses::getIndex(const Dim &position) const {
  Shape index = outer;
  index.push_back(position);
  return index;
}

} // namespace dropforge
