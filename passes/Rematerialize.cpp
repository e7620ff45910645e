#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_REMATERIALIZE
#include "dropforge/Passes/Passes.h.inc"

namespace {

bool isCheapToRepeat(BinaryOp op) {
  return op.getKind() == BinaryKind::Sub && op.getRhs().getDefiningOp<BroadcastOp>() &&
         llvm::any_of(op.getLhs().getUsers(), llvm::IsaPred<ReduceOp>);
}

struct Rematerialize : impl::RematerializeBase<Rematerialize> {
  void runOnOperation() override {
    for (BinaryOp op : llvm::filter_to_vector(getOperation().getOps<BinaryOp>(), isCheapToRepeat)) {
      SetVector<Operation *> readers(llvm::from_range, op->getUsers());
      for (Operation *reader : llvm::drop_begin(readers))
        reader->replaceUsesOfWith(op, OpBuilder(reader).clone(*op)->getResult(0));
    }
  }
};

} // namespace
} // namespace dropforge
