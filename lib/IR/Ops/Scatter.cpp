#include "dropforge/IR/Ops/Scatter.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult ScatterOp::verify() {
  if (getKind() != ScatterKind::Set &&
      failed(expectElements(*this, !isBool(getType()), stringifyScatterKind(getKind()))))
    return failure();
  return expectLookup(*this, getResult(), getIndices(), int64_t(getAxis()), getUpdates());
}

std::optional<BinaryKind> getCombiner(ScatterKind kind) {
  return symbolizeBinaryKind(stringifyScatterKind(kind));
}

static const RegisterOps<ScatterOp> registration;

} // namespace dropforge

#include "dropforge/IR/Ops/ScatterEnums.cpp.inc"
#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Scatter.cpp.inc"
