#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_DUPLICATECENTERING
#include "dropforge/Passes/Passes.h.inc"

namespace {

bool isCheapToRepeat(Operation &op) {
  // The cast of a product stays one op, so that it can be the product's epilogue.
  if (auto cast = dyn_cast<CastOp>(op))
    return isHalf(cast.getInput().getType()) && getElementType(cast).isF32() &&
           !isa_and_nonnull<MatMulOp, ConvOp>(cast.getInput().getDefiningOp());
  auto binary = dyn_cast<BinaryOp>(op);
  return binary && binary.getKind() == BinaryKind::Sub &&
         binary.getRhs().getDefiningOp<BroadcastOp>() &&
         llvm::any_of(binary.getLhs().getUsers(), llvm::IsaPred<ReduceOp>);
}

struct DuplicateCentering : impl::DuplicateCenteringBase<DuplicateCentering> {
  void runOnOperation() override {
    auto cheap = llvm::to_vector(llvm::make_pointer_range(
        llvm::make_filter_range(getOperation().getOps(), isCheapToRepeat)));
    // A copy is one more reader of its operands, so those come later.
    for (Operation *op : llvm::reverse(cheap)) {
      SetVector<Operation *> readers(llvm::from_range, op->getUsers());
      for (Operation *reader : llvm::drop_begin(readers))
        reader->replaceUsesOfWith(op->getResult(0), OpBuilder(reader).clone(*op)->getResult(0));
    }
  }
};

} // namespace
} // namespace dropforge
