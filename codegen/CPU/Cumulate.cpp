// The CPU's schedule for `df.cumulate`, which is a prefix sum or product.
//
// The tensor is seen as `[outer, length, inner]`. The scan along `length` is sequential, so the
// tasks divide `outer`, and the lanes run along `inner`. Floats are accumulated in `f64`.

#include "codegen/Schedules/Schedule.h"
#include "dropforge/IR/Ops/Reduce.h"

namespace dropforge {

static void scheduleCumulate(KernelBuilder &builder, CumulateOp op) {
  Shape shape = getShape(op);
  ArrayRef<Dim> outer = ArrayRef(shape).take_front(op.getAxis()),
                inner = ArrayRef(shape).drop_front(op.getAxis() + 1);
  Dim length = shape[op.getAxis()];
  Type type = getElementType(op), accumulatorType = isFloat(type) ? builder.getF64Type() : type;
  Arithmetic math(builder, accumulatorType);
  BinaryKind kind = getCombiner(op.getKind());
  auto emitScan = [&](const Dim &slice, const Dim &column, const Lanes &lanes) {
    builder.loopCarrying(0, length, length, math.identity(kind, lanes.count),
                         [&](const Dim &position, ValueRange before) {
                           Shape index = delinearize(slice, outer);
                           index.push_back(position);
                           index.append(delinearize(column, inner));
                           ElementEmitter elements(builder, lanes);
                           Value x = elements.emit(op.getInput(), index);
                           Value total = math.binary(
                               kind, before[0], Arithmetic(builder, type).cast(x, accumulatorType));
                           elements.storeResults(op, index, math.cast(total, type));
                           return Values{total};
                         });
  };
  Dim slicesPerTask = floorDiv(Target::elementsPerTask, max(length * product(inner), 1));
  builder.distribute(product(outer), slicesPerTask, [&](const Dim &slice) {
    builder.loopVectors(product(inner), builder.target.getWidth(type, 1),
                        std::bind_front(emitScan, slice));
  });
}

static const RegisterSchedule<CumulateOp> cumulateSchedule({.emit = scheduleCumulate,
                                                            .epilogue = Epilogue::None});

} // namespace dropforge
