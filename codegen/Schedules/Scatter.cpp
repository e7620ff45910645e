// The schedule for `df.scatter`. Each task owns some rows of the result. It copies the base's, and
// then goes through all indices in order for those that are its own, so updates need no locks and
// never depend on timing.

#include "dropforge/IR/Ops/Scatter.h"
#include "codegen/Schedules/Schedule.h"

namespace dropforge {
namespace {

class Scatter {
public:
  Scatter(KernelBuilder &builder, ScatterOp op)
      : builder(builder), op(op), math(builder, getElementType(op)), shape(getShape(op)),
        outer(ArrayRef(shape).take_front(op.getAxis())),
        indexed(ArrayRef(shape).slice(op.getAxis(), op.getIndices().size())),
        inner(ArrayRef(shape).drop_front(outer.size() + indexed.size())),
        lookups(getShape(op.getIndices().front())), rows(product(indexed)),
        rowLength(product(inner)), width(builder.target.getWidth(getElementType(op), 1)),
        result(builder.getResults()[0].second) {}

  void emit() {
    // Every part reads every index, which pays only if an index stands for many elements.
    int64_t mostParts = builder.target.isGpu() ? 1024 : 16;
    Dim size = max(rows * rowLength, 1);
    Dim parts = max(min(min(floorDiv(size, builder.elementsPerTask),
                            builder.target.isGpu() ? mostParts : floorDiv(rowLength, 2 * width)),
                        mostParts),
                    1);
    builder.distribute(
        product(outer) * parts, floorDiv(builder.elementsPerTask, size), [&](const Dim &item) {
          Shape position = builder.unravel(item, {product(outer), builder.let(parts)});
          auto getBound = [&](const Dim &part) {
            return builder.let(floorDiv(part * rows, builder.let(parts)));
          };
          emitPart(position[0], getBound(position[1]), getBound(position[1] + 1));
        });
  }

private:
  void emitPart(const Dim &table, const Dim &first, const Dim &end) {
    auto getOffset = [&](const Dim &row) { return (table * rows + row) * rowLength; };
    builder.loopVectors(builder.let((end - first) * rowLength), width,
                        [&](const Dim &position, const Lanes &lanes) {
                          Dim offset = getOffset(first) + position;
                          builder.store(readBase(offset, lanes), result, offset, lanes);
                        });
    builder.synchronize();
    builder.loop(0, product(lookups), product(lookups), [&](const Dim &number) {
      Shape lookup = delinearize(number, lookups);
      auto [row, isValid] = findRow(lookup);
      builder.when(
          arith::AndIOp::create(builder, isValid, builder.isWithin(row - first, end - first)), [&] {
            builder.loopVectors(rowLength, width, [&](const Dim &position, const Lanes &lanes) {
              Shape index = delinearize(table, outer);
              index.append(lookup);
              index.append(delinearize(position, inner));
              Value update = ElementEmitter(builder, lanes).emit(op.getUpdates(), index);
              Dim offset = getOffset(row) + position;
              if (std::optional<BinaryKind> kind = getCombiner(op.getKind()))
                update = math.binary(*kind, math.fromStorage(builder.load(result, offset, lanes)),
                                     update);
              builder.store(math.toStorage(update), result, offset, lanes);
            });
          });
    });
  }

  Value readBase(const Dim &offset, const Lanes &lanes) {
    if (Value buffer = builder.getBuffer(op.getBase()))
      return builder.load(buffer, offset, lanes);
    return math.toStorage(
        ElementEmitter(builder, lanes).emit(op.getBase(), delinearize(offset, shape)));
  }

  /// The row, and whether each index is in range.
  std::pair<Dim, Value> findRow(ArrayRef<Dim> lookup) {
    Arithmetic numbers(builder, builder.getI64Type());
    Shape index;
    Value isValid = builder.isLess(0, 1);
    for (auto [indices, size] : llvm::zip(op.getIndices(), indexed)) {
      Value given =
          Arithmetic(builder, getElementType(indices))
              .cast(ElementEmitter(builder, Lanes()).emit(indices, lookup), builder.getI64Type());
      Value wrapped = numbers.select(numbers.compare(Predicate::Lt, given, numbers.splat(0, 1)),
                                     numbers.add(given, builder.emit(size, Lanes())), given);
      Value position = arith::IndexCastOp::create(builder, builder.getIndexType(),
                                                  vector::ExtractOp::create(builder, wrapped, 0));
      isValid = builder.createOrFold<arith::AndIOp>(
          isValid,
          arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, position, builder.emit(size)));
      index.push_back(builder.bind(position, size));
    }
    return {linearize(index, indexed), isValid};
  }

  KernelBuilder &builder;
  ScatterOp op;
  Arithmetic math;
  Shape shape;
  ArrayRef<Dim> outer, indexed, inner;
  Shape lookups;
  Dim rows, rowLength;
  int64_t width;
  Value result;
};

} // namespace

static void scheduleScatter(KernelBuilder &builder, ScatterOp op) { Scatter(builder, op).emit(); }

static const RegisterSchedule<ScatterOp> scatterSchedule({.emit = scheduleScatter,
                                                          .firstOperand = Prologue::Broadcasts,
                                                          .otherOperands = Prologue::Broadcasts,
                                                          .epilogue = Epilogue::None});

} // namespace dropforge
