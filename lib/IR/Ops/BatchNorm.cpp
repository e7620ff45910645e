#include "dropforge/IR/Ops/BatchNorm.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {
namespace {

template <typename Op>
LogicalResult expectChannels(Op op) {
  if (failed(expectMinimumRank(op, op.getInput(), 1)))
    return failure();
  return expectShape(op, "scale", op.getScale(), getShape(op.getInput()).back());
}

} // namespace

LogicalResult BatchNormOp::verify() { return expectChannels(*this); }

LogicalResult BatchNormTrainingOp::verify() { return expectChannels(*this); }

static const RegisterOps<BatchNormOp, BatchNormTrainingOp> registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/BatchNorm.cpp.inc"
