// The CPU's schedule for `df.extremes`.

#include "codegen/CPU/Convolution.h"
#include "codegen/CPU/RowVectors.h"
#include "dropforge/IR/Ops/Reduce.h"

namespace dropforge {

static void scheduleExtremes(KernelBuilder &builder, ExtremesOp op) {
  Shape shape = getShape(op.getInput());
  Arithmetic math(builder, getElementType(op));
  int64_t width = chooseRowWidth(builder, op.getInput());
  // A minimum that propagates NaN takes several instructions, so one flag watches for it instead.
  auto update = [&](const Dim &row, const Dim &position, const Lanes &lanes, ValueRange carried) {
    Value x = ElementEmitter(builder, lanes).emit(op.getInput(), {row, position});
    Value low = padLanes(builder, math, BinaryKind::Min, x, lanes, width);
    Value high = padLanes(builder, math, BinaryKind::Max, x, lanes, width);
    return Values{math.select(math.compare(Predicate::Lt, low, carried[0]), low, carried[0]),
                  math.select(math.compare(Predicate::Lt, carried[1], high), high, carried[1]),
                  math.select(math.compare(Predicate::Ne, low, low), low, carried[2])};
  };
  builder.distribute(
      shape[0], floorDiv(Target::elementsPerTask, max(shape[1], 1)), [&](const Dim &row) {
        Values initial = {math.identity(BinaryKind::Min, width),
                          math.identity(BinaryKind::Max, width), math.splat(0, width)};
        Values found =
            builder.loopVectorsCarrying(shape[1], width, initial, std::bind_front(update, row));
        Value sawNaN = builder.isAnyLane(math.compare(Predicate::Ne, found[2], found[2]));
        for (auto [number, kind] : llvm::enumerate(
                 std::array{vector::CombiningKind::MINNUMF, vector::CombiningKind::MAXNUMF})) {
          Value scalar =
              vector::ReductionOp::create(builder, kind, found[number], arith::FastMathFlags::nnan);
          Value extreme =
              vector::BroadcastOp::create(builder, VectorType::get(1, scalar.getType()), scalar);
          ElementEmitter(builder, Lanes())
              .storeResults(op, {int64_t(number), row},
                            math.select(sawNaN, math.splat(NAN, 1), extreme));
        }
      });
}

static const RegisterSchedule<ExtremesOp> extremesSchedule({
    .emit = scheduleExtremes,
    .verify = [](ExtremesOp op, const Target &target) { return verifyOnCpu(op, target); },
});

} // namespace dropforge
