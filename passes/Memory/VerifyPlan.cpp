#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Passes.h"
#include "passes/Memory/Lifetimes.h"

#include <map>

namespace dropforge {

#define GEN_PASS_DEF_VERIFYPLAN
#include "dropforge/Passes/Passes.h.inc"

namespace {

PlaceAttr getPlace(const Lifetime &buffer) { return dropforge::getPlace(buffer.value); }

Dim getEnd(const Lifetime &buffer) {
  return getPlace(buffer).getOffset() + getByteSize(buffer.value);
}

LogicalResult verifyFits(const Lifetime &buffer, DimsAttr slots) {
  Operation *kernel = buffer.value.getOwner();
  PlaceAttr place = getPlace(buffer);
  if (!place || !slots)
    return kernel->emitOpError("has no place in a memory plan");
  if (buffer.output || place.getStorage() == Storage::Output) {
    if (place != PlaceAttr::get(place.getContext(), Storage::Output, buffer.output.value_or(-1), 0))
      return kernel->emitOpError() << "must write each output, and nothing else, to that output, "
                                   << "but writes to " << place;
    return success();
  }
  if (place.getStorage() == Storage::Block && place.getOffset() == 0)
    return success();
  // A slot's size is a chain of maxima that may be too long for the general prover.
  Dim size =
      size_t(place.getIndex()) < slots.getDims().size() ? slots.getDims()[place.getIndex()] : -1;
  SmallVector<Dim> bounds = {size};
  while (!bounds.empty() && place.getOffset() >= 0) {
    Dim bound = bounds.pop_back_val();
    if (isKnownLessOrEqual(getEnd(buffer), bound))
      return success();
    if (const Atom *atom = bound.getAsAtom(); atom && atom->kind == Atom::Max)
      bounds.append({atom->lhs, atom->rhs});
  }
  return kernel->emitOpError() << "writes " << getByteSize(buffer.value).str() << " bytes to "
                               << place << ", outside the slot";
}

bool overlap(const Lifetime &lhs, const Lifetime &rhs) {
  PlaceAttr left = getPlace(lhs), right = getPlace(rhs);
  return left.getStorage() == right.getStorage() && left.getIndex() == right.getIndex() &&
         !isKnownLessOrEqual(getEnd(lhs), right.getOffset()) &&
         !isKnownLessOrEqual(getEnd(rhs), left.getOffset());
}

/// The last buffer at each place, in order. They never overlap, so a new one meets only neighbours.
using Occupants = std::map<std::tuple<Storage, int64_t, int64_t>, Lifetime>;

LogicalResult occupy(Occupants &occupants, const Lifetime &buffer) {
  if (getByteSize(buffer.value) == 0)
    return success();
  PlaceAttr place = getPlace(buffer);
  Occupants::key_type key = {place.getStorage(), place.getIndex(), place.getOffset()};
  auto next = occupants.lower_bound(key);
  if (next != occupants.begin() && overlap(buffer, std::prev(next)->second))
    --next;
  for (; next != occupants.end() && (next->first == key || overlap(buffer, next->second));
       next = occupants.erase(next)) {
    const Lifetime &other = next->second;
    if (other.last < buffer.first || (next->first == key && canOverwrite(buffer, other)))
      continue;
    InFlightDiagnostic error = buffer.value.getOwner()->emitOpError()
                               << "overwrites a live buffer at " << getPlace(other);
    error.attachNote(other.value.getLoc()) << "that buffer is written here";
    return error;
  }
  occupants.emplace(key, buffer);
  return success();
}

/// State is updated where it lies, so no kernel may read the old value after that.
LogicalResult verifyStateWrites(func::FuncOp function) {
  DenseMap<StateAttr, OpResult> writes;
  for (const Result &result : getResults(function))
    if (result.getState())
      writes[result.getState()] = dyn_cast<OpResult>(getViewedValue(result.value));
  for (Operation &op : function.getOps()) {
    if (isView(&op))
      continue;
    for (Value operand : op.getOperands()) {
      auto read = getViewedValue(operand).getDefiningOp<ReadOp>();
      OpResult written = read ? writes.lookup(read.getState()) : nullptr;
      if (written && (written.getOwner() == &op ? !canOverwrite(written, read)
                                                : written.getOwner()->isBeforeInBlock(&op)))
        return op.emitOpError() << "reads " << read.getState() << " after it is overwritten";
    }
  }
  return success();
}

struct VerifyPlan : impl::VerifyPlanBase<VerifyPlan> {
  void runOnOperation() override {
    auto slots = getOperation()->getAttrOfType<DimsAttr>(slotsAttrName);
    Occupants occupants;
    for (const Lifetime &buffer : findLifetimes(getOperation()))
      if (failed(verifyFits(buffer, slots)) || failed(occupy(occupants, buffer)))
        return signalPassFailure();
    if (!getOperation().isExternal() && failed(verifyStateWrites(getOperation())))
      return signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace dropforge
