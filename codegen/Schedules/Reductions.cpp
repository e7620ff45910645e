// The schedules for `df.reduce` and `df.cumulate`.

#include "codegen/Schedules/RowPasses.h"
#include "dropforge/IR/Ops/Reduce.h"

namespace dropforge {
namespace {

/// Accumulates floating-point sums in double precision, since they can be long.
class Reduction {
public:
  Reduction(KernelBuilder &builder, ReduceOp op)
      : builder(builder), op(op), kind(getCombiner(op.getKind())), shape(getShape(op.getInput())),
        type(getElementType(op)),
        wideType(kind == BinaryKind::Add && isFloat(type) ? builder.getF64Type() : type),
        math(builder, wideType), width(chooseRowWidth(builder, op.getInput())) {}

  void emit() {
    Shape result = getShape(op);
    Dim inputsPerResult = product(permute(shape, op.getAxes()));
    bool isAlongRows = op.getAxes().back() + 1 == int64_t(shape.size());
    // A unit of work is one element of the result, or one vector of a row.
    Shape units = result;
    int64_t span = width * builder.target.getThreadsPerTask();
    units.back() = ceilDiv(result.back(), span);
    Dim unitsPerTask =
        floorDiv(builder.elementsPerTask / (isAlongRows ? 1 : span), max(inputsPerResult, 1));
    builder.distribute(product(units), unitsPerTask, [&](const Dim &unit) {
      Shape index = delinearize(unit, units);
      auto finish = [&](Value total, const Lanes &lanes) {
        if (op.getKind() == ReduceKind::Mean)
          total = math.div(total, math.fromIndices(builder.emit(inputsPerResult, lanes)));
        ElementEmitter(builder, lanes).storeResults(op, index, math.cast(total, type));
      };
      if (isAlongRows) {
        Value total = builder.combineLanes(
            math, kind, reduceAxes(index, op.getAxes(), math.identity(kind, width), Lanes()));
        return builder.once([&] { finish(total, Lanes()); });
      }
      Dim start = builder.let(index.back()) * span;
      Dim size = units.back() == 1               ? result.back()
                 : mod(result.back(), span) == 0 ? span
                                                 : min(result.back() - start, span);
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

static void scheduleReduce(KernelBuilder &builder, ReduceOp op) { Reduction(builder, op).emit(); }

static void scheduleCumulate(KernelBuilder &builder, CumulateOp op) {
  Shape shape = getShape(op);
  ArrayRef<Dim> outer = ArrayRef(shape).take_front(op.getAxis()),
                inner = ArrayRef(shape).drop_front(op.getAxis() + 1);
  Dim length = shape[op.getAxis()];
  Type type = getElementType(op), wideType = isFloat(type) ? builder.getF64Type() : type;
  Arithmetic math(builder, wideType);
  BinaryKind kind = getCombiner(op.getKind());
  auto emitLine = [&](const Dim &table, const Dim &column, const Lanes &lanes) {
    builder.reduce(0, length, length, math.identity(kind, lanes.count),
                   [&](const Dim &position, ValueRange before) {
                     Shape index = delinearize(table, outer);
                     index.push_back(position);
                     index.append(delinearize(column, inner));
                     ElementEmitter elements(builder, lanes);
                     Value x = elements.emit(op.getInput(), index);
                     Value total =
                         math.binary(kind, before[0], Arithmetic(builder, type).cast(x, wideType));
                     elements.storeResults(op, index, math.cast(total, type));
                     return Values{total};
                   });
  };
  Dim tablesPerTask = floorDiv(builder.elementsPerTask, max(length * product(inner), 1));
  builder.distribute(product(outer), tablesPerTask, [&](const Dim &table) {
    builder.loopVectors(product(inner), builder.target.getWidth(type, 1),
                        std::bind_front(emitLine, table));
  });
}

static const RegisterSchedule<ReduceOp> reduceSchedule({.emit = scheduleReduce,
                                                        .firstOperand = Prologue::Any});
static const RegisterSchedule<CumulateOp> cumulateSchedule({.emit = scheduleCumulate,
                                                            .epilogue = Epilogue::None});

} // namespace dropforge
