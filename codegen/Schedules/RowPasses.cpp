#include "codegen/Schedules/RowPasses.h"

namespace dropforge {

int64_t chooseRowWidth(KernelBuilder &builder, Value tensor) {
  // Two accumulators hide some of the latency of a chain of additions, if the row can fill both.
  int64_t lanes = builder.target.getLanes(getElementType(tensor));
  return builder.target.getWidth(getElementType(tensor),
                                 isKnownLess(getShape(tensor).back(), 2 * lanes) ? 1 : 2);
}

Value padLanes(KernelBuilder &builder, Arithmetic math, BinaryKind kind, Value vector,
               const Lanes &lanes, int64_t width) {
  Value identity = math.identity(kind, width);
  if (lanes.mask)
    vector = math.select(lanes.mask, vector, identity);
  if (lanes.count < width)
    vector = vector::InsertStridedSliceOp::create(builder, vector, identity, {0}, {1});
  return vector;
}

Value accumulateRow(KernelBuilder &builder, Arithmetic math, BinaryKind kind, const Dim &size,
                    Value accumulator, RowFunction element) {
  int64_t width = getLaneCount(accumulator);
  return builder.loopVectorsCarrying(
      size, width, accumulator, [&](const Dim &position, const Lanes &lanes, ValueRange sum) {
        Value vector = padLanes(builder, math, kind, element(position, lanes), lanes, width);
        return Values{math.binary(kind, sum[0], vector)};
      })[0];
}

RowPasses::RowPasses(KernelBuilder &builder, Operation *op, const Dim &number)
    : builder(builder), math(builder, getElementType(op->getResult(0))), op(op),
      shape(getShape(op->getResult(0))), outer(delinearize(number, ArrayRef(shape).drop_back())),
      start(number * shape.back()), width(chooseRowWidth(builder, op->getResult(0))),
      saved(builder.getResults()[0].second), firstOperand(builder.getBuffer(op->getOperand(0))) {}

Value RowPasses::computeFirstOperand(const Dim &position, const Lanes &lanes) {
  Value x = ElementEmitter(builder, lanes).emit(op->getOperand(0), getIndex(position));
  return firstOperand ? x : save(x, position, lanes);
}

Value RowPasses::save(Value vector, const Dim &position, const Lanes &lanes) {
  builder.store(math.toStorage(vector), saved, start + position, lanes);
  return vector;
}

Value RowPasses::reduceRange(BinaryKind kind, const Dim &first, const Dim &size,
                             RowFunction element) {
  auto shifted = [&](const Dim &position, const Lanes &lanes) {
    return element(first + position, lanes);
  };
  return builder.combineLanes(
      math, kind, accumulateRow(builder, math, kind, size, math.identity(kind, width), shifted));
}

/// Each lane adds 64 terms in a block, which is too few for the rounding error to matter.
int64_t RowPasses::getBlockLength() const {
  return 64 * width * builder.target.getThreadsPerTask();
}

/// A long row is added up block by block, and the blocks' sums in `f64`. The error then does not
/// grow with the row's length, and the inner loop still runs at the speed of `f32`.
Value RowPasses::computeWideSum(RowFunction element) {
  if (isShort())
    return reduceRange(BinaryKind::Add, 0, shape.back(), element);
  Arithmetic wide(builder, getSumType());
  auto add = [&](Value total, const Dim &first, const Dim &size) {
    return wide.add(total,
                    math.cast(reduceRange(BinaryKind::Add, first, size, element), getSumType()));
  };
  int64_t length = getBlockLength();
  Dim blocks = floorDiv(shape.back(), length);
  Value total = builder.loopCarrying(0, blocks, blocks, wide.splat(0, 1),
                                     [&](const Dim &block, ValueRange sum) {
                                       return Values{add(sum[0], block * length, length)};
                                     })[0];
  return add(total, builder.let(blocks) * length, shape.back() - blocks * length);
}

Value RowPasses::computeWideMean(RowFunction element) {
  Arithmetic wide(builder, getSumType());
  Value sum = computeWideSum(element);
  return wide.div(sum, wide.fromIndices(builder.emit(shape.back(), Lanes())));
}

Value RowPasses::reduce(BinaryKind kind, RowFunction element) {
  return kind == BinaryKind::Add ? narrow(computeWideSum(element))
                                 : reduceRange(kind, 0, shape.back(), element);
}

Value RowPasses::average(RowFunction element) { return narrow(computeWideMean(element)); }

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

  Value wideMean = computeWideMean(first), mean = narrow(wideMean);
  // The variance takes a second pass, since `mean(x²) - mean(x)²` cancels badly if the mean is
  // large.
  Value scale = computeScale([&](const Dim &position, const Lanes &lanes) {
    return apply(BinaryKind::Sub, again(position, lanes), mean);
  });
  if (wideMean == mean)
    return {mean, scale, nullptr};
  Value lost = Arithmetic(builder, getSumType()).sub(wideMean, math.cast(mean, getSumType()));
  return {mean, scale, math.mul(narrow(lost), scale)};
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

void RowPasses::storeResults(RowFunction element) {
  builder.loopVectors(shape.back(), width, [&](const Dim &position, const Lanes &lanes) {
    ElementEmitter(builder, lanes).storeResults(op, getIndex(position), element(position, lanes));
  });
}

Shape RowPasses::getIndex(const Dim &position) const {
  Shape index = outer;
  index.push_back(position);
  return index;
}

void forEachRow(KernelBuilder &builder, Operation *op, function_ref<void(RowPasses &)> body) {
  Shape shape = getShape(op->getResult(0));
  // A row takes about three passes, so a task gets a third of the usual number of elements.
  builder.distribute(product(ArrayRef(shape).drop_back()),
                     floorDiv(builder.elementsPerTask / 3, max(shape.back(), 1)),
                     [&](const Dim &number) {
                       RowPasses row(builder, op, number);
                       body(row);
                     });
}

} // namespace dropforge
