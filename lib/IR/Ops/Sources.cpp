#include "dropforge/IR/Ops/Sources.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult ConstantOp::verify() { return expectBytes(*this, getValue()); }

LogicalResult DimOp::verify() {
  if (getElementCount(getResult()) != int64_t(getDims().getDims().size()))
    return emitOpError() << "has " << getDims().getDims().size() << " values for "
                         << getElementCount(getResult()).str() << " elements";
  return success();
}

LogicalResult IotaOp::verify() { return expectAxis(*this, int64_t(getAxis()), getRank(*this)); }

static const RegisterOps<ConstantOp, DimOp, IotaOp> registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Sources.cpp.inc"
