// Gives each reader of a centred tensor, `x - mean`, of a cast from half precision, of
// dequantised bytes or of a one-hot mask its own copy. Fusion never duplicates arithmetic, so a
// value that two kernels read would go through memory.

#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/Stages.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_DUPLICATECENTERING
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Whether `value` is bytes that were cast to floats, and then shifted or scaled at most `steps`
/// times.
bool isDequantized(Value value, int steps = 2) {
  if (auto cast = value.getDefiningOp<CastOp>())
    return isByteInteger(cast.getInput().getType()) && isFloat(cast.getType());
  auto binary = value.getDefiningOp<BinaryOp>();
  return steps > 0 && binary &&
         (binary.getKind() == BinaryKind::Sub || binary.getKind() == BinaryKind::Mul) &&
         binary.getRhs().getDefiningOp<BroadcastOp>() && isDequantized(binary.getLhs(), steps - 1);
}

/// Whether `op` costs less to recompute than to store, given that its input is in memory anyway.
bool isCheapToRepeat(Operation &op) {
  if (op.getNumResults() == 1 && isDequantized(op.getResult(0)))
    return true;
  // A one-hot mask compares positions with labels, and needs no memory at all.
  if (isa<CompareOp>(op))
    return op.getOperand(0).getDefiningOp<IotaOp>() &&
           op.getOperand(1).getDefiningOp<BroadcastOp>();
  // The cast of a GEMM's result stays one op, so that it can be the GEMM's epilogue.
  if (auto cast = dyn_cast<CastOp>(op))
    return isHalf(cast.getInput().getType()) && getElementType(cast).isF32() &&
           !isa_and_nonnull<MatMulOp, ConvOp>(cast.getInput().getDefiningOp());
  auto binary = dyn_cast<BinaryOp>(op);
  return binary && binary.getKind() == BinaryKind::Sub &&
         binary.getRhs().getDefiningOp<BroadcastOp>() &&
         llvm::any_of(binary.getLhs().getUsers(), llvm::IsaPred<ReduceOp, PartialReduceOp>);
}

struct DuplicateCentering : impl::DuplicateCenteringBase<DuplicateCentering> {
  void runOnOperation() override {
    auto cheap = llvm::to_vector(llvm::make_pointer_range(
        llvm::make_filter_range(getOperation().getOps(), isCheapToRepeat)));
    // Each copy is a new reader of its operands, so readers are duplicated before their producers.
    for (Operation *op : llvm::reverse(cheap)) {
      SetVector<Operation *> readers(llvm::from_range, op->getUsers());
      for (Operation *reader : llvm::drop_begin(readers)) {
        reader->replaceUsesOfWith(op->getResult(0), OpBuilder(reader).clone(*op)->getResult(0));
        ++numCopies;
      }
    }
  }
};

} // namespace
} // namespace dropforge
