// The schedules for reductions, and for layers that reduce a row and then rescale it.

#include "codegen/CPU/Schedules.h"

namespace dropforge {
namespace {

/// Two vectors at a time hide the latency of a chain of additions.
int64_t chooseWidth(KernelBuilder &builder, Value tensor) {
  int64_t lanes = builder.target.getLanes(getElementType(tensor));
  return isKnownLess(getShape(tensor).back(), 2 * lanes) ? lanes : 2 * lanes;
}

using RowFunction = function_ref<Value(const Dim &position, const Lanes &lanes)>;

/// Combines the vectors that `element` gives along a row into `total`, lane by lane.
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

Value emitCount(KernelBuilder &builder, const Dim &count, Type type) {
  return Arithmetic(builder, builder.getI64Type()).cast(builder.emit(count, Lanes()), type);
}

/// One row of a softmax or LayerNorm. Between passes its values wait in the result's row.
class Row {
public:
  Row(KernelBuilder &builder, Operation *op, const Dim &number)
      : builder(builder), math(builder, getElementType(op->getResult(0))), op(op),
        shape(getShape(op->getResult(0))), outer(delinearize(number, ArrayRef(shape).drop_back())),
        start(number * shape.back()), width(chooseWidth(builder, op->getResult(0))),
        scratch(builder.getResults()[0].second), source(builder.getBuffer(op->getOperand(0))) {}

  /// Computes the operand, and keeps it for `read` unless it is in memory already.
  Value readFirst(const Dim &position, const Lanes &lanes) {
    Value x = ElementEmitter(builder, lanes).emit(op->getOperand(0), getIndex(position));
    return source ? x : keep(x, position, lanes);
  }

  Value read(const Dim &position, const Lanes &lanes) {
    return load(source ? source : scratch, position, lanes);
  }
  Value readKept(const Dim &position, const Lanes &lanes) { return load(scratch, position, lanes); }

  Value keep(Value vector, const Dim &position, const Lanes &lanes) {
    builder.store(math.toStorage(vector), scratch, start + position, lanes);
    return vector;
  }

  /// Gives a vector of one.
  Value reduce(BinaryKind kind, RowFunction element) {
    return math.combineLanes(
        kind, accumulate(builder, math, kind, shape.back(), math.identity(kind, width), element));
  }

  void finish(RowFunction element) {
    builder.loopVectors(shape.back(), width, [&](const Dim &position, const Lanes &lanes) {
      ElementEmitter(builder, lanes).storeResults(op, getIndex(position), element(position, lanes));
    });
  }

  KernelBuilder &builder;
  Arithmetic math;

private:
  Shape getIndex(const Dim &position) const {
    Shape index = outer;
    index.push_back(position);
    return index;
  }

  Value load(Value buffer, const Dim &position, const Lanes &lanes) {
    return math.fromStorage(builder.load(buffer, start + position, lanes));
  }

  Operation *op;
  Shape shape, outer;
  Dim start;
  int64_t width;
  Value scratch, source;
};

void forEachRow(KernelBuilder &builder, Operation *op, function_ref<void(Row &)> body) {
  Shape shape = getShape(op->getResult(0));
  // A row takes three passes.
  builder.distribute(product(ArrayRef(shape).drop_back()),
                     floorDiv(elementsPerTask / 3, max(shape.back(), 1)), [&](const Dim &number) {
                       Row row(builder, op, number);
                       body(row);
                     });
}

/// Accumulates floating-point sums in double precision, since they can be long.
class Reduction {
public:
  Reduction(KernelBuilder &builder, ReduceOp op)
      : builder(builder), op(op), kind(getCombiner(op.getKind())), shape(getShape(op.getInput())),
        type(getElementType(op)),
        wideType(kind == BinaryKind::Add && isFloat(type) ? builder.getF64Type() : type),
        math(builder, wideType), width(chooseWidth(builder, op.getInput())) {}

  void emit() {
    Shape result = getShape(op);
    Dim inputsPerResult = product(permute(shape, op.getAxes()));
    bool isAlongRows = op.getAxes().back() + 1 == int64_t(shape.size());
    // A unit of work is one element of the result, or one vector of a row.
    Shape units = result;
    units.back() = ceilDiv(result.back(), width);
    Dim unitsPerTask =
        floorDiv(elementsPerTask / (isAlongRows ? 1 : width), max(inputsPerResult, 1));
    builder.distribute(product(units), unitsPerTask, [&](const Dim &unit) {
      Shape index = delinearize(unit, units);
      auto finish = [&](Value total, const Lanes &lanes) {
        if (op.getKind() == ReduceKind::Mean)
          total = math.div(
              total, builder.spread(emitCount(builder, inputsPerResult, wideType), lanes.count));
        ElementEmitter(builder, lanes).storeResults(op, index, math.cast(total, type));
      };
      if (isAlongRows)
        return finish(math.combineLanes(kind, reduceAxes(index, op.getAxes(),
                                                         math.identity(kind, width), Lanes())),
                      Lanes());
      Dim start = builder.let(index.back()) * width;
      Dim size = units.back() == 1                ? result.back()
                 : mod(result.back(), width) == 0 ? width
                                                  : min(result.back() - start, width);
      builder.loopVectors(builder.let(size), width, [&](const Dim &position, const Lanes &lanes) {
        index.back() = start + position;
        finish(reduceAxes(index, op.getAxes(), math.identity(kind, lanes.count), lanes), lanes);
      });
    });
  }

private:
  Value reduceAxes(Shape index, ArrayRef<int64_t> axes, Value total, const Lanes &lanes) {
    auto read = [&](const Lanes &active) {
      return Arithmetic(builder, type)
          .cast(ElementEmitter(builder, active).emit(op.getInput(), index), wideType);
    };
    if (axes.empty())
      return math.binary(kind, total, read(lanes));
    int64_t axis = axes.front();
    if (axis + 1 == int64_t(shape.size()))
      return accumulate(builder, math, kind, shape[axis], total,
                        [&](const Dim &position, const Lanes &along) {
                          index[axis] = position;
                          return read(along);
                        });
    return builder.reduce(0, shape[axis], shape[axis], total,
                          [&](const Dim &position, ValueRange sum) {
                            index[axis] = position;
                            return Values{reduceAxes(index, axes.drop_front(), sum[0], lanes)};
                          })[0];
  }

  KernelBuilder &builder;
  ReduceOp op;
  BinaryKind kind;
  Shape shape;
  Type type, wideType;
  Arithmetic math;
  int64_t width;
};

} // namespace

void scheduleSoftmax(KernelBuilder &builder, SoftmaxOp op) {
  forEachRow(builder, op, [&](Row &row) {
    Arithmetic &math = row.math;
    Value highest = row.reduce(BinaryKind::Max, std::bind_front(&Row::readFirst, &row));
    Value total = row.reduce(BinaryKind::Add, [&](const Dim &position, const Lanes &lanes) {
      Value shifted = math.sub(row.read(position, lanes), builder.spread(highest, lanes.count));
      return row.keep(math.unary(UnaryKind::Exp, shifted), position, lanes);
    });
    Value scale = math.div(math.splat(1, 1), total);
    row.finish([&](const Dim &position, const Lanes &lanes) {
      return math.mul(row.readKept(position, lanes), builder.spread(scale, lanes.count));
    });
  });
}

void scheduleLayerNorm(KernelBuilder &builder, LayerNormOp op) {
  forEachRow(builder, op, [&](Row &row) {
    Arithmetic &math = row.math;
    Value count = emitCount(builder, getShape(op).back(), getElementType(op));
    Value mean =
        math.div(row.reduce(BinaryKind::Add, std::bind_front(&Row::readFirst, &row)), count);
    auto centre = [&](const Dim &position, const Lanes &lanes) {
      return math.sub(row.read(position, lanes), builder.spread(mean, lanes.count));
    };
    // A second pass, since the mean of the squares would cancel against a large mean.
    Value squares = row.reduce(BinaryKind::Add, [&](const Dim &position, const Lanes &lanes) {
      Value centred = centre(position, lanes);
      return math.mul(centred, centred);
    });
    Value variance =
        math.add(math.div(squares, count), math.splat(op.getEpsilon().convertToDouble(), 1));
    Value scale = math.div(math.splat(1, 1), math.unary(UnaryKind::Sqrt, variance));
    row.finish([&](const Dim &position, const Lanes &lanes) {
      return math.mul(centre(position, lanes), builder.spread(scale, lanes.count));
    });
  });
}

void scheduleReduce(KernelBuilder &builder, ReduceOp op) { Reduction(builder, op).emit(); }

} // namespace dropforge
