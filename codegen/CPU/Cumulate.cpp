// The CPU's schedule for `df.cumulate`, which is a prefix sum or product.
//
// The tensor is seen as `[outer, length, inner]`. The scan along `length` is sequential, so the
// tasks divide `outer` and a long `inner`, and the lanes run along `inner`. Floats are accumulated
// in `f64`.

#include "codegen/CPU/ColumnBlocks.h"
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
  auto emitStep = [&](const Dim &slice, const Dim &position, const Dim &column, const Lanes &lanes,
                      Value before) {
    Shape index = delinearize(slice, outer);
    index.push_back(position);
    index.append(delinearize(column, inner));
    ElementEmitter elements(builder, lanes);
    Value x = Arithmetic(builder, type).cast(elements.emit(op.getInput(), index), accumulatorType);
    Value total = math.binary(kind, before, x);
    elements.storeResults(op, index, math.cast(total, type));
    return total;
  };
  if (ColumnBlocks::suit(product(inner))) {
    ColumnBlocks blocks(builder, math, product(outer), product(inner));
    Shape grid = {product(outer), blocks.getCount()};
    Dim blocksPerTask = floorDiv(Target::elementsPerTask, max(length * blocks.getLength(), 1));
    return builder.distribute(product(grid), blocksPerTask, [&](const Dim &item) {
      Shape place = builder.unravel(item, grid);
      blocks.begin(place[1], kind);
      builder.loop(0, length, length, [&](const Dim &position) {
        blocks.update(std::bind_front(emitStep, place[0], position));
      });
    });
  }
  auto emitScan = [&](const Dim &slice, const Dim &column, const Lanes &lanes) {
    builder.loopCarrying(0, length, length, math.identity(kind, lanes.count),
                         [&](const Dim &position, ValueRange before) {
                           return Values{emitStep(slice, position, column, lanes, before[0])};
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
