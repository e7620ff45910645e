// The CPU's schedule for `df.reduce`.
//
// The lanes always run along the input's last axis, so that loads are contiguous. If that axis is
// reduced, each result element is a reduction of vectors and then of their lanes. If it is kept,
// each lane accumulates a result element of its own. Floating-point sums are accumulated in `f64`,
// since they can be long.

#include "dropforge/IR/Ops/Reduce.h"
#include "codegen/CPU/ColumnBlocks.h"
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
        math(builder, accumulatorType), width(chooseRowWidth(builder, op.getInput())),
        inputsPerResult(product(permute(shape, op.getAxes()))) {}

  void emit() {
    Shape result = getShape(op);
    bool reducesLastAxis = op.getAxes().back() + 1 == int64_t(shape.size());
    // The hardware's prefetcher follows this many rows at once.
    constexpr int64_t fewRows = 32;
    if (!reducesLastAxis && ColumnBlocks::suit(result.back()) &&
        !isKnownLessOrEqual(inputsPerResult, fewRows))
      return emitColumnBlocks();
    // An item of work is one element of the result if the last axis is reduced. Otherwise it is
    // one vector.
    Shape items = result;
    items.back() = ceilDiv(result.back(), width);
    Dim itemsPerTask =
        floorDiv(Target::elementsPerTask / (reducesLastAxis ? 1 : width), max(inputsPerResult, 1));
    builder.distribute(product(items), itemsPerTask, [&](const Dim &item) {
      Shape index = delinearize(item, items);
      if (reducesLastAxis) {
        Value total = reduceAxes(index, op.getAxes(), math.identity(kind, width), Lanes());
        return finish(index, math.combineLanes(kind, total), Lanes());
      }
      Dim start = builder.let(index.back()) * width;
      Dim size = items.back() == 1                ? result.back()
                 : mod(result.back(), width) == 0 ? width
                                                  : min(result.back() - start, width);
      builder.loopVectors(builder.let(size), width, [&](const Dim &position, const Lanes &lanes) {
        index.back() = start + position;
        finish(index, reduceAxes(index, op.getAxes(), math.identity(kind, lanes.count), lanes),
               lanes);
      });
    });
  }

private:
  void emitColumnBlocks() {
    Shape items = getShape(op), reduced = permute(shape, op.getAxes());
    ColumnBlocks blocks(builder, math, product(ArrayRef(items).drop_back()), items.back());
    items.back() = blocks.getCount();
    Dim itemsPerTask =
        floorDiv(Target::elementsPerTask, max(inputsPerResult * blocks.getLength(), 1));
    builder.distribute(product(items), itemsPerTask, [&](const Dim &item) {
      Shape index = builder.unravel(item, items);
      blocks.begin(index.back(), kind);
      // A few rows are combined in registers, and then widened and accumulated together.
      auto addRows = [&](const Dim &first, int64_t count) {
        SmallVector<Shape> sources(count, index);
        for (auto [row, source] : llvm::enumerate(sources))
          for (auto [axis, position] :
               llvm::zip(op.getAxes(), builder.unravel(first + int64_t(row), reduced)))
            source[axis] = position;
        blocks.update([&](const Dim &column, const Lanes &lanes, Value total) {
          Arithmetic narrow(builder, type);
          Value part;
          for (Shape &source : sources) {
            source.back() = column;
            Value x = ElementEmitter(builder, lanes).emit(op.getInput(), source);
            part = part ? narrow.binary(kind, part, x) : x;
          }
          return math.binary(kind, total, narrow.cast(part, accumulatorType));
        });
      };
      constexpr int64_t rowsPerPass = 4;
      Dim passes = floorDiv(inputsPerResult, rowsPerPass);
      builder.loop(0, passes, passes,
                   [&](const Dim &pass) { addRows(pass * rowsPerPass, rowsPerPass); });
      builder.loop(passes * rowsPerPass, inputsPerResult, inputsPerResult,
                   [&](const Dim &row) { addRows(row, 1); });
      blocks.update([&](const Dim &column, const Lanes &lanes, Value total) {
        index.back() = column;
        finish(index, total, lanes);
        return Value();
      });
    });
  }

  Value read(ArrayRef<Dim> index, const Lanes &lanes) {
    return Arithmetic(builder, type)
        .cast(ElementEmitter(builder, lanes).emit(op.getInput(), index), accumulatorType);
  }

  void finish(ArrayRef<Dim> index, Value total, const Lanes &lanes) {
    // The mean of no elements is 0, as in ONNX Runtime.
    if (op.getKind() == ReduceKind::Mean)
      total = math.div(total, math.fromIndices(builder.emit(max(inputsPerResult, 1), lanes)));
    ElementEmitter(builder, lanes).storeResults(op, index, math.cast(total, type));
  }

  /// Emits a nest of loops over `axes`, which combines into `total` each input element that agrees
  /// with `index` on the other axes.
  Value reduceAxes(Shape index, ArrayRef<int64_t> axes, Value total, const Lanes &lanes) {
    if (axes.empty())
      return math.binary(kind, total, read(index, lanes));
    int64_t axis = axes.front();
    if (axis + 1 == int64_t(shape.size()))
      return accumulateRow(builder, math, kind, shape[axis], total,
                           [&](const Dim &position, const Lanes &along) {
                             index[axis] = position;
                             return read(index, along);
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
  Dim inputsPerResult;
};

} // namespace

static void scheduleReduce(KernelBuilder &builder, ReduceOp op) { Reduction(builder, op).emit(); }

static const RegisterSchedule<ReduceOp> reduceSchedule({.emit = scheduleReduce,
                                                        .firstOperand = Prologue::Any});

} // namespace dropforge
