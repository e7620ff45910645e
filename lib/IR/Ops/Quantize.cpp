#include "dropforge/IR/Ops/Quantize.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {
namespace {

LogicalResult expectCodes(Operation *op, Type type) {
  if (isInteger(type) && getElementBytes(type) <= 2)
    return success();
  return op->emitOpError() << "must give integers of up to 16 bits, but gives "
                           << getElementName(type);
}

LogicalResult expectParameters(auto op) {
  Shape shape = getShape(op.getInput());
  if (failed(expectResultShape(op, shape)))
    return failure();
  if (op.getBlock() > 1) {
    if (failed(expectAxis(op, int64_t(op.getAxis()), int64_t(shape.size()))))
      return failure();
    shape[op.getAxis()] = ceilDiv(shape[op.getAxis()], int64_t(op.getBlock()));
  }
  auto fits = [](const Dim &own, const Dim &size) { return own == 1 || own == size; };
  for (Value parameter : {Value(op.getScale()), Value(op.getZero())})
    if (getRank(parameter) > 0 && !llvm::equal(getShape(parameter), shape, fits))
      return op.emitOpError() << "a scale or zero point of shape " << toString(getShape(parameter))
                              << " does not fit " << toString(shape);
  return success();
}

} // namespace

LogicalResult QuantizeOp::verify() {
  if (getElementType(getScale()) != getElementType(getInput()) ||
      getElementType(getZero()) != getElementType(*this))
    return emitOpError("needs a scale of its input's type, and a zero point of its result's");
  return failure(failed(expectCodes(*this, getType())) || failed(expectParameters(*this)));
}

LogicalResult DequantizeOp::verify() {
  if (!isWideFloat(getType()))
    return emitOpError() << "must give floats, but gives " << getElementName(getType());
  return expectParameters(*this);
}

LogicalResult QuantizeBlocksOp::verify() {
  if (failed(expectMinimumRank(*this, getInput(), 1)))
    return failure();
  Shape shape = getShape(getInput()), blocks = shape;
  auto block = int64_t(getBlock());
  blocks.back() = floorDiv(shape.back(), block);
  if (!getElementType(getInput()).isF32() || !getElementType(getCodes()).isSignlessInteger(8) ||
      !getElementType(getScale()).isF32() || mod(shape.back(), block) != 0)
    return emitOpError("needs whole blocks of float32, codes of int8, and scales of float32");
  return failure(failed(expectShape(*this, "codes", getCodes(), shape)) ||
                 failed(expectShape(*this, "scale", getScale(), blocks)));
}

LogicalResult RoundSaturateOp::verify() {
  if (!getElementType(getInput()).isF32())
    return emitOpError() << "takes only float32, but has " << getElementName(getInput().getType());
  return failure(failed(expectCodes(*this, getType())) ||
                 failed(expectResultShape(*this, getShape(getInput()))));
}

static const RegisterOps<QuantizeOp, DequantizeOp, QuantizeBlocksOp, RoundSaturateOp> registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Quantize.cpp.inc"
