// Checks a memory plan by replaying its writes in program order. A fault in a plan would corrupt
// results silently, so this runs in every compilation.
//
// It proves four things, for all values of the symbolic sizes:
// 1. Each buffer ends inside its slot, and each result of the function is written to its output.
// 2. No kernel writes over a buffer that is still live, except in place over its own input.
// 3. No kernel reads the old value of a variable that has been overwritten.
// 4. Each `df.append` extends its own state, with rows that a kernel writes right after the old
//    ones. So no run changes the rows that a state had before it.
//
// It shares Lifetimes.h with the planner, but none of the placement: it reads only the `places` and
// `df.slots` in the IR, as code generation does.

#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/IR/SessionState.h"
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

/// Proves that `buffer` lies inside its slot, or is the output that it should be.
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
  // A slot's size is a chain of `max`, which may be too deep for `isKnownLessOrEqual`. So each
  // operand of the chain is tried as a bound on its own.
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

/// Whether two buffers may share a byte, for some values of the symbols.
bool mayOverlap(const Lifetime &lhs, const Lifetime &rhs) {
  PlaceAttr left = getPlace(lhs), right = getPlace(rhs);
  return left.getStorage() == right.getStorage() && left.getIndex() == right.getIndex() &&
         !isKnownLessOrEqual(getEnd(lhs), right.getOffset()) &&
         !isKnownLessOrEqual(getEnd(rhs), left.getOffset());
}

/// The buffer that was last written at each place, sorted by place. The entries never overlap each
/// other, so those that a new buffer overlaps are consecutive.
using Occupants = std::map<std::tuple<Storage, int64_t, int64_t>, Lifetime>;

/// Records that `buffer` is written, and evicts the occupants that it overlaps. Each of those must
/// be dead, or start at the same byte and be an input that the kernel may overwrite in place.
LogicalResult occupy(Occupants &occupants, const Lifetime &buffer) {
  if (getByteSize(buffer.value) == 0)
    return success();
  PlaceAttr place = getPlace(buffer);
  Occupants::key_type key = {place.getStorage(), place.getIndex(), place.getOffset()};
  auto next = occupants.lower_bound(key);
  if (next != occupants.begin() && mayOverlap(buffer, std::prev(next)->second))
    --next;
  for (; next != occupants.end() && (next->first == key || mayOverlap(buffer, next->second));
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

/// A result that updates a variable is written over the variable's old value. So no later kernel
/// may read that value, and the writing kernel itself may read it only element by element.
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

/// A scan that carries in place gives its step the same bytes as an argument and as a result. So
/// only the kernel that writes the result may read the argument, and only element by element.
LogicalResult verifyCarriedInPlace(OutlinedScanOp scan) {
  Block &step = getStep(scan).front();
  for (BlockArgument argument :
       step.getArguments().take_front(scan.getInPlace() ? scan.getCarried() : 0)) {
    auto next = dyn_cast<OpResult>(
        getViewedValue(step.getTerminator()->getOperand(argument.getArgNumber())));
    for (Operation &op : step)
      if (!isView(&op) &&
          llvm::is_contained(llvm::map_range(op.getOperands(), getViewedValue), argument) &&
          !(next && next.getOwner() == &op && canOverwrite(next, argument)))
        return op.emitOpError("reads a value that is carried in place, but cannot overwrite it");
  }
  return success();
}

/// An append has no kernel, so its result is right only if its two operands already lie end to end
/// in the state's buffer.
LogicalResult verifyAppends(func::FuncOp function) {
  DenseMap<Operation *, int64_t> outputs;
  for (const SessionState &state : getSessionStates(function))
    if (AppendOp append = state.getAppend(); append && state.growingAxis)
      outputs[append] = state.next->getOperandNumber();
  for (AppendOp append : function.getOps<AppendOp>()) {
    if (!outputs.contains(append))
      return append.emitOpError("must extend a state that grows, and be that state's next value");
    auto rows = dyn_cast<OpResult>(getViewedValue(append.getRows()));
    auto place = PlaceAttr::get(append.getContext(), Storage::Output, outputs[append], 0);
    if (!rows || dropforge::getPlace(rows) != place)
      return append.emitOpError() << "needs a kernel to write its rows to " << place;
  }
  return success();
}

struct VerifyPlan : impl::VerifyPlanBase<VerifyPlan> {
  void runOnOperation() override {
    auto slots = getOperation()->getAttrOfType<DimsAttr>(slotsAttrName);
    Occupants occupants;
    for (const Lifetime &buffer : findLifetimes(getOperation())) {
      if (failed(verifyFits(buffer, slots)) || failed(occupy(occupants, buffer)))
        return signalPassFailure();
      ++numVerified;
    }
    if (!getOperation().isExternal() &&
        (failed(verifyStateWrites(getOperation())) || failed(verifyAppends(getOperation()))))
      return signalPassFailure();
    for (OutlinedScanOp scan : getOperation().getOps<OutlinedScanOp>())
      if (failed(verifyCarriedInPlace(scan)))
        return signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace dropforge
