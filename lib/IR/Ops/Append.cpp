#include "dropforge/IR/Ops/Append.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult AppendOp::verify() {
  if (failed(expectMinimumRank(*this, getPast(), 1)) ||
      failed(expectRank(*this, "rows", getRank(getRows()), getRank(getPast()))))
    return failure();
  Shape shape = getShape(getPast());
  Dim length = std::exchange(shape[0], getShape(getRows())[0]);
  if (failed(expectShape(*this, "rows", getRows(), shape)))
    return failure();
  if (isDataDependent(shape) || length.isDataDependent())
    return emitOpError("needs sizes that are known when the run starts");
  shape[0] = length + shape[0];
  return expectResultShape(*this, shape);
}

static const RegisterOps<AppendOp> registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Append.cpp.inc"
