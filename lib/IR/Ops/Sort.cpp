#include "dropforge/IR/Ops/Sort.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult SortOp::verify() { return expectIndicesOfRows(*this, 1); }

static const RegisterOps<SortOp> registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Sort.cpp.inc"
