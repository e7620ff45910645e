#include "dropforge/IR/Ops/LayerNorm.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult LayerNormOp::verify() { return expectMinimumRank(*this, getInput(), 1); }

LogicalResult LayerNormGradientOp::verify() { return expectMinimumRank(*this, getInput(), 1); }

static const RegisterOps<LayerNormOp, LayerNormGradientOp> registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/LayerNorm.cpp.inc"
