#include "dropforge/IR/Ops/Sort.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult SortOp::verify() {
  if (failed(expectMinimumRank(*this, getInput(), 1)) ||
      failed(expectRank(*this, "result", getRank(*this), getRank(getInput()))))
    return failure();
  Shape shape = getShape(getInput());
  Dim length = std::exchange(shape.back(), getShape(*this).back());
  if (isKnownLess(length, shape.back()) || !getElementType(*this).isSignlessInteger(64))
    return emitOpError() << "must give at most " << length.str() << " indices, as i64";
  return expectResultShape(*this, shape);
}

static const RegisterOps<SortOp> registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Sort.cpp.inc"
