#include "dropforge/IR/Ops/Pool.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {
namespace {

template <typename Op>
LogicalResult expectPooled(Op op, Value image, Value windows) {
  if (failed(expectImageRanks(op, op.getWindow(), op.getResult())))
    return failure();
  return expectWindowed(op, image, windows, op.getWindow(), op.getCeil(), getShape(image).back());
}

} // namespace

LogicalResult PoolOp::verify() {
  if (failed(expectElements(*this, getKind() == PoolKind::Max || isFloat(getType()), "mean")))
    return failure();
  return expectPooled(*this, getInput(), getResult());
}

LogicalResult PoolArgmaxOp::verify() { return expectPooled(*this, getInput(), getResult()); }

LogicalResult PoolGradientOp::verify() {
  if (bool(getArgmax()) != (getKind() == PoolKind::Max))
    return emitOpError("takes an argmax for 'max', and for no other kind");
  if (getArgmax() && failed(expectShape(*this, "argmax", getArgmax(), getShape(getGradient()))))
    return failure();
  return expectPooled(*this, getResult(), getGradient());
}

static const RegisterOps<PoolOp, PoolArgmaxOp, PoolGradientOp> registration;

} // namespace dropforge

#include "dropforge/IR/Ops/PoolEnums.cpp.inc"
#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Pool.cpp.inc"
