#include "dropforge/IR/Ops/Indexing.h"

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Loops.h"
#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult SliceOp::verify() {
  int64_t rank = getRank(getInput());
  if (failed(expectRank(*this, "start", getStart().getDims().size(), rank)) ||
      failed(expectRank(*this, "step", getStep().size(), rank)) ||
      failed(expectRank(*this, "result", getRank(*this), rank)))
    return failure();
  for (auto [start, step, size, limit] :
       llvm::zip(getStart().getDims(), getStep(), getShape(*this), getShape(getInput())))
    for (const Dim &position : {start, start + (size - 1) * step})
      if (isKnownLess(0, size) && (isKnownLess(position, 0) || isKnownLessOrEqual(limit, position)))
        return emitOpError() << "reads index " << position.str() << " of an axis of size "
                             << limit.str();
  return success();
}

OpFoldResult SliceOp::fold(FoldAdaptor) {
  bool isForward = llvm::all_of(getStep(), [](int64_t step) { return step > 0; });
  return isForward ? foldIfSameType(*this) : OpFoldResult();
}

LogicalResult PadOp::verify() {
  int64_t rank = getRank(getInput());
  if (failed(expectRank(*this, "low", getLow().getDims().size(), rank)) ||
      failed(expectRank(*this, "result", getRank(*this), rank)))
    return failure();
  for (auto [low, size, limit] :
       llvm::zip(getLow().getDims(), getShape(getInput()), getShape(*this)))
    if (isKnownLess(low, 0) || isKnownLess(limit, low + size))
      return emitOpError() << "cannot put " << size.str() << " elements at " << low.str()
                           << " in an axis of size " << limit.str();
  return success();
}

OpFoldResult PadOp::fold(FoldAdaptor) { return foldIfSameType(*this); }

LogicalResult ConcatOp::verify() {
  auto axis = int64_t(getAxis());
  if (failed(expectAxis(*this, axis, getRank(*this))))
    return failure();
  Shape shape = getShape(*this);
  Dim total = 0;
  for (Value input : getInputs()) {
    if (failed(expectRank(*this, "each input", getRank(input), getRank(*this))))
      return failure();
    shape[axis] = getShape(input)[axis];
    total = total + shape[axis];
    if (failed(expectShape(*this, "an input", input, shape)))
      return failure();
  }
  shape[axis] = total;
  return expectResultShape(*this, shape);
}

OpFoldResult ConcatOp::fold(FoldAdaptor) { return foldIfSameType(*this); }

/// A kernel has code for each input, so a very wide concatenation becomes a tree.
LogicalResult ConcatOp::canonicalize(ConcatOp op, PatternRewriter &rewriter) {
  constexpr size_t mostInputs = 12;
  if (op.getInputs().size() <= mostInputs)
    return failure();
  GraphBuilder graph(rewriter, op.getLoc());
  auto axis = int64_t(op.getAxis());
  SmallVector<Value> parts;
  for (size_t first = 0; first < op.getInputs().size(); first += mostInputs)
    parts.push_back(graph.concat(op.getInputs().drop_front(first).take_front(mostInputs), axis));
  rewriter.replaceOp(op, graph.concat(parts, axis));
  return success();
}

LogicalResult GatherOp::verify() {
  return expectLookup(*this, getInput(), getIndices(), int64_t(getAxis()), getResult());
}

static const RegisterOps<SliceOp, PadOp, ConcatOp, GatherOp> registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Indexing.cpp.inc"
