#include "dropforge/IR/Ops/Reduce.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult ReduceOp::verify() {
  Shape shape = getShape(getInput());
  if (getAxes().empty())
    return emitOpError("needs at least one axis");
  if (failed(expectAxes(*this, getAxes(), getRank(getInput()))))
    return failure();
  for (int64_t axis : getAxes())
    shape[axis] = 1;
  if (failed(expectElements(*this, getKind() != ReduceKind::Mean || isFloat(getType()), "mean")))
    return failure();
  return expectResultShape(*this, shape);
}

LogicalResult CumulateOp::verify() {
  if (getKind() != ReduceKind::Sum && getKind() != ReduceKind::Product)
    return emitOpError("takes only a sum or a product");
  return expectAxis(*this, int64_t(getAxis()), getRank(*this));
}

BinaryKind getCombiner(ReduceKind kind) {
  switch (kind) {
  case ReduceKind::Sum:
  case ReduceKind::Mean:
    return BinaryKind::Add;
  case ReduceKind::Product:
    return BinaryKind::Mul;
  case ReduceKind::Min:
    return BinaryKind::Min;
  case ReduceKind::Max:
    return BinaryKind::Max;
  }
  llvm_unreachable("unknown reduce kind");
}

LogicalResult ExtremesOp::verify() {
  if (failed(expectRank(*this, "input", getRank(getInput()), 2)))
    return failure();
  return expectResultShape(*this, {2, getShape(getInput())[0]});
}

static const RegisterOps<ReduceOp, CumulateOp, ExtremesOp> registration;

} // namespace dropforge

#include "dropforge/IR/Ops/ReduceEnums.cpp.inc"
#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Reduce.cpp.inc"
