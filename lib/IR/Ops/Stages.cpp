#include "dropforge/IR/Ops/Stages.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult PartialReduceOp::verify() {
  Shape shape = getShape(getInput());
  if (getAxes().empty() || getKind() == ReduceKind::Mean)
    return emitOpError("needs at least one axis, and a kind other than mean");
  if (failed(expectAxes(*this, getAxes(), getRank(getInput()))) ||
      failed(expectRank(*this, "result", getRank(*this), getRank(getInput()) + 1)))
    return failure();
  for (int64_t axis : getAxes())
    shape[axis] = 1;
  shape.insert(shape.begin(), getShape(*this).front());
  return expectResultShape(*this, shape);
}

LogicalResult TopIndicesOp::verify() { return expectIndicesOfRows(*this, 1); }

LogicalResult MergeRunsOp::verify() { return expectIndicesOfRows(*this, 2); }

static const RegisterOps<PartialReduceOp, TopIndicesOp, MergeRunsOp> registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Stages.cpp.inc"
