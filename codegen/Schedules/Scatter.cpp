#include "codegen/Schedules/Scatter.h"

namespace dropforge {

ScatterOperands::ScatterOperands(KernelBuilder &builder, ScatterOp op)
    : builder(builder), op(op), shape(getShape(op)),
      outer(ArrayRef(shape).take_front(op.getAxis())),
      indexed(ArrayRef(shape).slice(op.getAxis(), op.getIndices().size())),
      inner(ArrayRef(shape).drop_front(outer.size() + indexed.size())),
      indices(getShape(op.getIndices().front())), tables(product(outer)), rows(product(indexed)),
      rowLength(product(inner)), lookups(product(indices)) {}

/// A base in memory is copied without being converted.
Value ScatterOperands::readBase(const Dim &offset, const Lanes &lanes) {
  if (Value buffer = builder.getBuffer(op.getBase()))
    return builder.load(buffer, offset, lanes);
  return Arithmetic(builder, getElementType(op))
      .toStorage(ElementEmitter(builder, lanes).emit(op.getBase(), delinearize(offset, shape)));
}

std::pair<Dim, Value> ScatterOperands::readRow(const Dim &lookup) {
  Arithmetic indexMath(builder, builder.getI64Type());
  Shape index;
  Value isValid = builder.emitBool(true);
  for (auto [tensor, size] : llvm::zip(op.getIndices(), indexed)) {
    Value given =
        Arithmetic(builder, getElementType(tensor))
            .cast(ElementEmitter(builder, Lanes()).emit(tensor, delinearize(lookup, indices)),
                  builder.getI64Type());
    Value wrapped = indexMath.select(indexMath.compare(Predicate::Lt, given, indexMath.splat(0, 1)),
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

Value ScatterOperands::readUpdate(const Dim &table, const Dim &lookup, const Dim &position,
                                  const Lanes &lanes) {
  Shape index = delinearize(table, outer);
  index.append(delinearize(lookup, indices));
  index.append(delinearize(position, inner));
  return ElementEmitter(builder, lanes).emit(op.getUpdates(), index);
}

} // namespace dropforge
