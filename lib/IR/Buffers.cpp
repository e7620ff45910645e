#include "dropforge/IR/Buffers.h"

#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/IR/Ops/Loops.h"

namespace dropforge {

bool isView(Operation *op) { return isa_and_nonnull<ReshapeOp, RebindOp, BitcastOp>(op); }

Value getViewedValue(Value value) {
  while (isView(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

bool writesBuffers(Operation *op) {
  return isa_and_nonnull<FusedOp, LibraryCallOp, OutlinedScanOp, OutlinedWhileOp>(op);
}

PlaceAttr getPlace(OpResult result) {
  auto places = result.getOwner()->getAttrOfType<ArrayAttr>("places");
  return places ? cast<PlaceAttr>(places[result.getResultNumber()]) : nullptr;
}

} // namespace dropforge
