// Gives each reader of a slice or a transpose its own copy. Fusion stores a value that is read at
// two different indices, though these ops cost nothing to repeat.

#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/Passes/Passes.h"
#include "passes/Fusion/FusionGroups.h"

namespace dropforge {

#define GEN_PASS_DEF_DUPLICATEMOVES
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Whether `op` moves whole rows, or is a view of such an op's result.
bool movesRows(Operation *op) {
  if (auto slice = dyn_cast_or_null<SliceOp>(op))
    return getRank(slice) > 0 && slice.getStep().back() == 1;
  if (auto transpose = dyn_cast_or_null<TransposeOp>(op))
    return getRank(transpose) > 0 && transpose.getPermutation().back() == getRank(transpose) - 1;
  return isa_and_nonnull<ReshapeOp>(op) && movesRows(op->getOperand(0).getDefiningOp());
}

struct DuplicateMoves : impl::DuplicateMovesBase<DuplicateMoves> {
  void runOnOperation() override {
    auto moves =
        llvm::filter_to_vector(llvm::make_pointer_range(getOperation().getOps()), movesRows);
    // Each copy is a new reader of its operand, so readers are duplicated before their producers.
    for (Operation *op : llvm::reverse(moves)) {
      SetVector<Operation *> readers(llvm::from_range, op->getUsers());
      // Elementwise readers alone may well share one kernel, and one index.
      if (llvm::none_of(readers, llvm::IsaPred<SliceOp, TransposeOp, ReshapeOp, PadOp>) ||
          !llvm::all_of(op->getUses(), canFuseMoves))
        continue;
      for (Operation *reader : llvm::drop_begin(readers)) {
        reader->replaceUsesOfWith(op->getResult(0), OpBuilder(op).clone(*op)->getResult(0));
        ++numCopies;
      }
    }
  }
};

} // namespace
} // namespace dropforge
