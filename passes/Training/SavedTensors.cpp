#include "passes/Training/SavedTensors.h"

#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Random.h"
#include "passes/TypicalSizes.h"

namespace dropforge {
namespace {

/// Whether `op` does no arithmetic, so that its readers can usually read its operand in place.
bool isView(Operation *op) {
  return isa<BitcastOp, BroadcastOp, DetachOp, RebindOp, ReshapeOp, SliceOp, StretchOp,
             TransposeOp>(op);
}

/// Whether `op` computes each element from a few others, so that it can fuse into its readers.
bool isCheap(Operation *op) {
  auto fusible = dyn_cast<FusibleOpInterface>(op);
  return isa<DropoutOp, RandomOp>(op) ||
         (fusible && !isa<LeadingOpInterface>(op) &&
          llvm::is_contained(
              {FusionPattern::Elementwise, FusionPattern::Broadcast, FusionPattern::Injective},
              fusible.getFusionPattern()));
}

/// Finds the ops that are better recomputed than saved. That keeps a mask in its small form, and
/// never stores what a dropout draws.
DenseSet<Operation *> chooseRecomputed(ArrayRef<Operation *> forward) {
  DenseSet<Operation *> recomputed;
  // The bytes to save so that the backward pass has a value. An input counts in full, since its
  // owner may want to overwrite it before that pass.
  DenseMap<Value, double> costs;
  auto getCost = [&](Value value) {
    return isa<BlockArgument>(value) && isGraphTensor(value.getType()) ? estimateBytes(value)
                                                                       : costs.lookup(value);
  };
  for (Operation *op : forward) {
    double fromOperands = 0;
    for (Value operand : SetVector<Value>(llvm::from_range, op->getOperands()))
      fromOperands += getCost(operand);
    bool isConstant = op->getNumOperands() == 0 && op->getNumResults() == 1;
    if (isConstant || isView(op) || (isCheap(op) && fromOperands < estimateBytes(op->getResult(0))))
      recomputed.insert(op);
    for (Value result : op->getResults())
      costs[result] = recomputed.contains(op) ? fromOperands : estimateBytes(result);
  }
  return recomputed;
}

} // namespace

SavedTensors::SavedTensors(ArrayRef<Operation *> forward, DenseSet<Value> needed) {
  DenseSet<Operation *> chosen = chooseRecomputed(forward);
  auto isNeeded = [&](Value value) { return needed.contains(value); };
  for (Operation *op : llvm::reverse(forward)) {
    if (!chosen.contains(op)) {
      llvm::copy_if(llvm::reverse(op->getResults()), std::back_inserter(saved), isNeeded);
    } else if (llvm::any_of(op->getResults(), isNeeded)) {
      recomputed.push_back(op);
      needed.insert_range(op->getOperands());
    }
  }
  std::ranges::reverse(saved);
  std::ranges::reverse(recomputed);
  for (Value value : needed)
    if (auto input = dyn_cast<BlockArgument>(value))
      inputs.push_back(input);
  std::ranges::sort(inputs, {}, &BlockArgument::getArgNumber);
}

} // namespace dropforge
