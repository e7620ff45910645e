#include "dropforge/IR/Ops/Softmax.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult SoftmaxOp::verify() { return expectMinimumRank(*this, getInput(), 1); }

LogicalResult SoftmaxGradientOp::verify() { return expectMinimumRank(*this, getOutput(), 1); }

static const RegisterOps<SoftmaxOp, SoftmaxGradientOp> registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Softmax.cpp.inc"
