#include "codegen/Schedules/RowPasses.h"

namespace dropforge {

/// Two vectors at a time hide the latency of a chain of additions.
int64_t chooseRowWidth(KernelBuilder &builder, Value tensor) {
  int64_t lanes = builder.target.getLanes(getElementType(tensor));
  return builder.target.getWidth(getElementType(tensor),
                                 isKnownLess(getShape(tensor).back(), 2 * lanes) ? 1 : 2);
}

Value accumulate(KernelBuilder &builder, Arithmetic math, BinaryKind kind, const Dim &size,
                 Value total, RowFunction element) {
  int64_t width = getLaneCount(total);
  return builder.reduceVectors(
      size, width, total, [&](const Dim &position, const Lanes &lanes, ValueRange sum) {
        Value vector = element(position, lanes), neutral = math.identity(kind, width);
        if (lanes.mask)
          vector = math.select(lanes.mask, vector, neutral);
        if (lanes.count < width)
          vector = vector::InsertStridedSliceOp::create(builder, vector, neutral, {0}, {1});
        return Values{math.binary(kind, sum[0], vector)};
      })[0];
}

Row::Row(KernelBuilder &builder, Operation *op, const Dim &number)
    : builder(builder), math(builder, getElementType(op->getResult(0))), op(op),
      shape(getShape(op->getResult(0))), outer(delinearize(number, ArrayRef(shape).drop_back())),
      start(number * shape.back()), width(chooseRowWidth(builder, op->getResult(0))),
      scratch(builder.getResults()[0].second), source(builder.getBuffer(op->getOperand(0))) {}

Value Row::readFirst(const Dim &position, const Lanes &lanes) {
  Value x = ElementEmitter(builder, lanes).emit(op->getOperand(0), getIndex(position));
  return source ? x : keep(x, position, lanes);
}

Value Row::keep(Value vector, const Dim &position, const Lanes &lanes) {
  builder.store(math.toStorage(vector), scratch, start + position, lanes);
  return vector;
}

Value Row::reducePart(BinaryKind kind, const Dim &first, const Dim &size, RowFunction element) {
  auto shifted = [&](const Dim &position, const Lanes &lanes) {
    return element(first + position, lanes);
  };
  return builder.combineLanes(
      math, kind, accumulate(builder, math, kind, size, math.identity(kind, width), shifted));
}

/// A lane adds 64 terms in a block, which is too few to lose any.
int64_t Row::getBlockLength() const { return 64 * width * builder.target.getThreadsPerTask(); }

/// The blocks' sums are added in `f64`, so the error does not grow with the row.
Value Row::sumWidely(RowFunction element) {
  if (isShort())
    return reducePart(BinaryKind::Add, 0, shape.back(), element);
  Arithmetic wide(builder, getSumType());
  auto add = [&](Value total, const Dim &first, const Dim &size) {
    return wide.add(total,
                    math.cast(reducePart(BinaryKind::Add, first, size, element), getSumType()));
  };
  int64_t length = getBlockLength();
  Dim blocks = floorDiv(shape.back(), length);
  Value total =
      builder.reduce(0, blocks, blocks, wide.splat(0, 1), [&](const Dim &block, ValueRange sum) {
        return Values{add(sum[0], block * length, length)};
      })[0];
  return add(total, builder.let(blocks) * length, shape.back() - blocks * length);
}

Value Row::averageWidely(RowFunction element) {
  Arithmetic wide(builder, getSumType());
  Value sum = sumWidely(element);
  return wide.div(sum, wide.fromIndices(builder.emit(shape.back(), Lanes())));
}

Value Row::reduce(BinaryKind kind, RowFunction element) {
  return kind == BinaryKind::Add ? narrow(sumWidely(element))
                                 : reducePart(kind, 0, shape.back(), element);
}

Value Row::average(RowFunction element) { return narrow(averageWidely(element)); }

Row::Moments Row::findMoments(RowFunction first, RowFunction again, double epsilon) {
  Value wideMean = averageWidely(first), mean = narrow(wideMean);
  // A second pass, since the mean of the squares would cancel against a large mean.
  Value variance = average([&](const Dim &position, const Lanes &lanes) {
    Value centred = apply(BinaryKind::Sub, again(position, lanes), mean);
    return math.mul(centred, centred);
  });
  Value deviation = math.unary(UnaryKind::Sqrt, math.add(variance, math.splat(epsilon, 1)));
  Value scale = math.div(math.splat(1, 1), deviation);
  if (wideMean == mean)
    return {mean, scale, nullptr};
  Value lost = Arithmetic(builder, getSumType()).sub(wideMean, math.cast(mean, getSumType()));
  return {mean, scale, math.mul(narrow(lost), scale)};
}

Value Row::normalize(Value vector, const Moments &moments) {
  Value centred = apply(BinaryKind::Sub, vector, moments.mean);
  if (!moments.error)
    return apply(BinaryKind::Mul, centred, moments.scale);
  Value scale = builder.spread(moments.scale, getLaneCount(vector));
  return math.multiplyAdd(
      centred, scale,
      builder.spread(math.unary(UnaryKind::Neg, moments.error), getLaneCount(vector)));
}

void Row::finish(RowFunction element) {
  builder.loopVectors(shape.back(), width, [&](const Dim &position, const Lanes &lanes) {
    ElementEmitter(builder, lanes).storeResults(op, getIndex(position), element(position, lanes));
  });
}

Shape Row::getIndex(const Dim &position) const {
  Shape index = outer;
  index.push_back(position);
  return index;
}

void forEachRow(KernelBuilder &builder, Operation *op, function_ref<void(Row &)> body) {
  Shape shape = getShape(op->getResult(0));
  // A row takes three passes.
  builder.distribute(product(ArrayRef(shape).drop_back()),
                     floorDiv(builder.elementsPerTask / 3, max(shape.back(), 1)),
                     [&](const Dim &number) {
                       Row row(builder, op, number);
                       body(row);
                     });
}

} // namespace dropforge
