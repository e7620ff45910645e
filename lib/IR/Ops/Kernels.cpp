#include "dropforge/IR/Ops/Kernels.h"

#include "dropforge/IR/Ops/Loops.h"
#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult FusedOp::verifyRegions() {
  if (!llvm::equal(getBody()->getArgumentTypes(), getInputs().getTypes()))
    return emitOpError("body's arguments must have the types of the inputs");
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), getResultTypes()))
    return emitOpError("body must yield the types of the results");
  return expectPlaces(*this, getPlacesAttr());
}

LogicalResult LaunchOp::verifySymbolUses(mlir::SymbolTableCollection &symbols) {
  if (!symbols.lookupNearestSymbolFrom(*this, getKernelAttr()))
    return emitOpError() << "launches " << getKernelAttr() << ", which is not defined";
  return expectPlaces(*this, getPlaces());
}

static const RegisterOps<FusedOp, LaunchOp> registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Kernels.cpp.inc"
