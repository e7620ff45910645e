#include "codegen/Schedules/Scatter.h"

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

  void emit(ScatterPartLimit limitParts) {
    Dim size = max(rows * rowLength, 1);
    Dim parts = max(limitParts(floorDiv(size, builder.elementsPerTask), rowLength), 1);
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
  /// Computes rows [first, end) of one table.
  void emitPart(const Dim &table, const Dim &first, const Dim &end) {
    auto getOffset = [&](const Dim &row) { return (table * rows + row) * rowLength; };
    builder.loopVectors(builder.let((end - first) * rowLength), width,
                        [&](const Dim &position, const Lanes &lanes) {
                          Dim offset = getOffset(first) + position;
                          builder.store(readBase(offset, lanes), result, offset, lanes);
                        });
    // On a GPU, the thread that updates an element may not be the one that copied it.
    builder.synchronize();
    builder.loop(0, product(lookups), product(lookups), [&](const Dim &number) {
      Shape lookup = delinearize(number, lookups);
      auto [row, isValid] = readRowIndex(lookup);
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

  /// Reads the base in its storage type. A base in memory is copied without being converted.
  Value readBase(const Dim &offset, const Lanes &lanes) {
    if (Value buffer = builder.getBuffer(op.getBase()))
      return builder.load(buffer, offset, lanes);
    return math.toStorage(
        ElementEmitter(builder, lanes).emit(op.getBase(), delinearize(offset, shape)));
  }

  /// The row that the indices at `lookup` address, and an `i1` for whether all of them are in
  /// range. A negative index counts from the end of its axis.
  std::pair<Dim, Value> readRowIndex(ArrayRef<Dim> lookup) {
    Arithmetic indexMath(builder, builder.getI64Type());
    Shape index;
    Value isValid = builder.emitBool(true);
    for (auto [indices, size] : llvm::zip(op.getIndices(), indexed)) {
      Value given =
          Arithmetic(builder, getElementType(indices))
              .cast(ElementEmitter(builder, Lanes()).emit(indices, lookup), builder.getI64Type());
      Value wrapped =
          indexMath.select(indexMath.compare(Predicate::Lt, given, indexMath.splat(0, 1)),
                           indexMath.add(given, builder.emit(size, Lanes())), given);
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
  ArrayRef<Dim> outer, indexed, inner; ///< The axes of the tables, of the rows, and within a row.
  Shape lookups;                       ///< The shape of each tensor of indices.
  Dim rows, rowLength;
  int64_t width;
  Value result;
};

} // namespace

void emitScatter(KernelBuilder &builder, ScatterOp op, ScatterPartLimit limitParts) {
  Scatter(builder, op).emit(limitParts);
}

} // namespace dropforge
