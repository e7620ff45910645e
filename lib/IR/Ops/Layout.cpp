#include "dropforge/IR/Ops/Layout.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {
namespace {

/// Folds two ops of a kind into one, for the kinds whose result depends only on the first input and
/// the last type.
template <typename Op>
OpFoldResult foldChain(Op op) {
  auto previous = op.getInput().template getDefiningOp<Op>();
  if (previous)
    op.getInputMutable().assign(previous.getInput());
  if (OpFoldResult input = foldIfSameType(op))
    return input;
  return previous ? op.getResult() : OpFoldResult();
}

} // namespace

LogicalResult BroadcastOp::verify() {
  Shape from = getShape(getInput()), to = getShape(getResult());
  bool fits = from.size() <= to.size();
  for (auto [size, target] : llvm::zip(llvm::reverse(from), llvm::reverse(to)))
    fits &= size == 1 || size == target;
  if (!fits)
    return emitOpError() << "cannot broadcast " << toString(from) << " to " << toString(to);
  return success();
}

OpFoldResult BroadcastOp::fold(FoldAdaptor) { return foldChain(*this); }

/// A broadcast that only adds axes of size 1 is a view.
LogicalResult BroadcastOp::canonicalize(BroadcastOp op, PatternRewriter &rewriter) {
  if (getElementCount(op) != getElementCount(op.getInput()))
    return failure();
  rewriter.replaceOpWithNewOp<ReshapeOp>(op, op.getType(), op.getInput());
  return success();
}

LogicalResult StretchOp::verify() {
  auto fits = [](const Dim &size, const Dim &target) { return size == target || !size.isStatic(); };
  Shape from = getShape(getInput()), to = getShape(getResult());
  if (!llvm::equal(from, to, fits))
    return emitOpError() << "cannot stretch " << toString(from) << " to " << toString(to);
  return success();
}

OpFoldResult StretchOp::fold(FoldAdaptor) { return foldChain(*this); }

LogicalResult ReshapeOp::verify() {
  if (getElementCount(getInput()) != getElementCount(getResult()))
    return emitOpError() << "turns " << getElementCount(getInput()).str() << " elements into "
                         << getElementCount(getResult()).str();
  return success();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) { return foldChain(*this); }

LogicalResult RebindOp::verify() {
  if (failed(expectRank(*this, "result", getRank(*this), getRank(getInput()))))
    return failure();
  for (auto [from, to] : llvm::zip(getShape(getInput()), getShape(*this)))
    if (from.isStatic() && to.isStatic() && from != to)
      return emitOpError() << "turns a size of " << from.str() << " into " << to.str();
  return success();
}

OpFoldResult RebindOp::fold(FoldAdaptor) { return foldChain(*this); }

LogicalResult BitcastOp::verify() {
  if (getElementType(getInput()).getIntOrFloatBitWidth() != getType().getElementTypeBitWidth())
    return emitOpError() << "needs types of one width, but has "
                         << getElementName(getInput().getType()) << " and "
                         << getElementName(getType());
  return expectResultShape(*this, getShape(getInput()));
}

OpFoldResult BitcastOp::fold(FoldAdaptor) { return foldChain(*this); }

LogicalResult TransposeOp::verify() {
  if (!isPermutation(getPermutation(), getRank(getInput())))
    return emitOpError() << "[" << getPermutation() << "] is not a permutation of "
                         << getRank(getInput()) << " axes";
  return expectResultShape(*this, permute(getShape(getInput()), getPermutation()));
}

OpFoldResult TransposeOp::fold(FoldAdaptor) {
  auto previous = getInput().getDefiningOp<TransposeOp>();
  if (previous) {
    setPermutation(permute(previous.getPermutation(), getPermutation()));
    getInputMutable().assign(previous.getInput());
  }
  if (llvm::is_sorted(getPermutation()))
    return getInput();
  return previous ? getResult() : OpFoldResult();
}

LogicalResult TransposeOp::canonicalize(TransposeOp op, PatternRewriter &rewriter) {
  if (!keepsElementOrder(getShape(op.getInput()), op.getPermutation()))
    return failure();
  rewriter.replaceOpWithNewOp<ReshapeOp>(op, op.getType(), op.getInput());
  return success();
}

bool isMatrixTranspose(Operation *op) {
  auto transpose = dyn_cast_or_null<TransposeOp>(op);
  int64_t rank = transpose ? getRank(transpose) : 0;
  return rank >= 2 && transpose.getPermutation().back() == rank - 2 &&
         llvm::is_sorted(transpose.getPermutation().drop_back());
}

static const RegisterOps<BroadcastOp, StretchOp, ReshapeOp, RebindOp, BitcastOp, TransposeOp>
    registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Layout.cpp.inc"
