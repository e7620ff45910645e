// The CPU's schedule for `df.reduce`.
//
// The lanes always run along the input's last axis, so that loads are contiguous. If that axis is
// reduced, each result element is a reduction of vectors and then of their lanes. If it is kept,
// each lane accumulates a result element of its own. Floating-point sums are accumulated in `f64`,
// since they can be long.

#include "dropforge/IR/Ops/Reduce.h"
#include "codegen/CPU/RowVectors.h"

namespace dropforge {
namespace {

/// Accumulates floating-point sums in double precision, since they can be long.
class Reduction {
public:
  Reduction(KernelBuilder &builder, ReduceOp op)
      : builder(builder), op(op), kind(getCombiner(op.getKind())), shape(getShape(op.getInput())),
        type(getElementType(op)),
        accumulatorType(kind == BinaryKind::Add && isFloat(type) ? builder.getF64Type() : type),
        math(builder, accumulatorType), width(chooseRowWidth(builder, op.getInput())) {}

  void emit() {
    Shape result = getShape(op);
    Dim inputsPerResult = product(permute(shape, op.getAxes()));
    bool reducesLastAxis = op.getAxes().back() + 1 == int64_t(shape.size());
    // An item of work is one element of the result if the last axis is reduced. Otherwise it is
    // one vector.
    Shape items = result;
    items.back() = ceilDiv(result.back(), width);
    Dim itemsPerTask =
        floorDiv(Target::elementsPerTask / (reducesLastAxis ? 1 : width), max(inputsPerResult, 1));
    builder.distribute(product(items), itemsPerTask, [&](const Dim &item) {
      Shape index = delinearize(item, items);
      auto finish = [&](Value total, const Lanes &lanes) {
        // The mean of no elements is 0, as in ONNX Runtime.
        if (op.getKind() == ReduceKind::Mean)
          total = math.div(total, math.fromIndices(builder.emit(max(inputsPerResult, 1), lanes)));
        ElementEmitter(builder, lanes).storeResults(op, index, math.cast(total, type));
      };
      if (reducesLastAxis) {
        Value total = reduceAxes(index, op.getAxes(), math.identity(kind, width), Lanes());
        return finish(math.combineLanes(kind, total), Lanes());
      }
      Dim start = builder.let(index.back()) * width;
      Dim size = items.back() == 1                ? result.back()
                 : mod(result.back(), width) == 0 ? width
                                                  : min(result.back() - start, width);
      builder.loopVectors(builder.let(size), width, [&](const Dim &position, const Lanes &lanes) {
        index.back() = start + position;
        finish(reduceAxes(index, op.getAxes(), math.identity(kind, lanes.count), lanes), lanes);
      });
    });
  }

private:
  /// Emits a nest of loops over `axes`, which combines into `total` each input element that agrees
  /// with `index` on the other axes.
  Value reduceAxes(Shape index, ArrayRef<int64_t> axes, Value total, const Lanes &lanes) {
    auto read = [&](const Lanes &active) {
      return Arithmetic(builder, type)
          .cast(ElementEmitter(builder, active).emit(op.getInput(), index), accumulatorType);
    };
    if (axes.empty())
      return math.binary(kind, total, read(lanes));
    int64_t axis = axes.front();
    if (axis + 1 == int64_t(shape.size()))
      return accumulateRow(builder, math, kind, shape[axis], total,
                           [&](const Dim &position, const Lanes &along) {
                             index[axis] = position;
                             return read(along);
                           });
    return builder.loopCarrying(
        0, shape[axis], shape[axis], total, [&](const Dim &position, ValueRange sum) {
          index[axis] = position;
          return Values{reduceAxes(index, axes.drop_front(), sum[0], lanes)};
        })[0];
  }

  KernelBuilder &builder;
  ReduceOp op;
  BinaryKind kind;
  Shape shape;
  Type type, accumulatorType;
  Arithmetic math;
  int64_t width;
};

} // namespace

static void scheduleReduce(KernelBuilder &builder, ReduceOp op) { Reduction(builder, op).emit(); }

static const RegisterSchedule<ReduceOp> reduceSchedule({.emit = scheduleReduce,
                                                        .firstOperand = Prologue::Any});

} // namespace dropforge
