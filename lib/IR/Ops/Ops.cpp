// Queries on ops, and the local simplifications that hold in every mode.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Model.h"

namespace dropforge {
namespace {

OpFoldResult foldIfSameType(Operation *op) {
  Value input = op->getOperand(0);
  return input.getType() == op->getResult(0).getType() ? input : OpFoldResult();
}

/// For ops where two in a row are the same as one.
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

BinaryKind getCombiner(ReduceKind kind) {
  switch (kind) {
  case ReduceKind::Sum:
  case ReduceKind::Mean:
    return BinaryKind::Add;
  case ReduceKind::Product:
    return BinaryKind::Mul;
  case ReduceKind::Min:
    return BinaryKind::Min;
  case ReduceKind::Max:
    return BinaryKind::Max;
  }
  llvm_unreachable("unknown reduce kind");
}

std::optional<BinaryKind> getCombiner(ScatterKind kind) {
  return symbolizeBinaryKind(stringifyScatterKind(kind));
}

Shape getPackedShape(ArrayRef<Dim> matrix, int64_t width) {
  Shape shape(matrix.drop_back(2));
  shape.append({ceilDiv(matrix.back(), width), matrix[matrix.size() - 2], width});
  return shape;
}

Value getViewedValue(Value value) {
  while (isView(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

bool isMatrixTranspose(Operation *op) {
  auto transpose = dyn_cast_or_null<TransposeOp>(op);
  int64_t rank = transpose ? getRank(transpose) : 0;
  return rank >= 2 && transpose.getPermutation().back() == rank - 2 &&
         llvm::is_sorted(transpose.getPermutation().drop_back());
}

SmallVector<Value> getCapturedValues(Operation *op) {
  DenseSet<Block *> inside;
  SetVector<Value> read;
  for (Region &region : op->getRegions())
    region.walk([&](Block *block) {
      inside.insert(block);
      for (Operation &inner : *block)
        read.insert_range(inner.getOperands());
    });
  return llvm::filter_to_vector(
      read, [&](Value value) { return !inside.contains(value.getParentBlock()); });
}

PlaceAttr getPlace(OpResult result) {
  auto places = result.getOwner()->getAttrOfType<ArrayAttr>("places");
  return places ? cast<PlaceAttr>(places[result.getResultNumber()]) : nullptr;
}

Shape LibraryCallOp::encode(Attribute parameter) {
  if (auto number = dyn_cast<FloatAttr>(parameter))
    return {llvm::bit_cast<int64_t>(number.getValueAsDouble())};
  return Shape(cast<DimsAttr>(parameter).getDims());
}

bool FilterGradientOp::isDepthwise() {
  auto groups = int64_t(getGroups());
  return getShape(getInput()).back() == groups && getShape(*this).back() == groups;
}

bool ConvOp::isDepthwise() {
  auto groups = int64_t(getGroups());
  return !getPacked() && getShape(getInput()).back() == groups && getShape(*this).back() == groups;
}

bool ConvOp::hasNarrowGroups() {
  constexpr int64_t longestSpan = 32, longestStride = 4;
  Dim channels = getShape(getInput()).back(), each = floorDiv(channels, int64_t(getGroups()));
  WindowAttr window = getWindow();
  return !getPacked() && getGroups() > 1 && getShape(*this).back() == channels &&
         llvm::is_contained({1, 2, 4, 8}, each.getStatic().value_or(0)) && window.getRank() <= 2 &&
         llvm::all_of(llvm::seq(window.getRank()), [&](size_t axis) {
           return window.getSpan(axis) <= longestSpan && window.getDilation()[axis] <= 2 &&
                  window.getStride()[axis] <= longestStride;
         });
}

OpFoldResult BinaryOp::fold(FoldAdaptor) {
  // A fresh model's gains are all 1, and must stay in the graph to be found trainable.
  if (Operation *source = getRearrangedValue(getRhs()).getDefiningOp();
      source && source->hasAttr(tracedAttrName))
    return {};
  bool hasUnit =
      llvm::is_contained({BinaryKind::Mul, BinaryKind::Div, BinaryKind::Pow}, getKind()) ||
      (getKind() == BinaryKind::And && isBool(getType()));
  return hasUnit && matchSplat(getRhs()) == 1 ? getLhs() : OpFoldResult();
}

/// Small powers become products, which are many times faster than `pow`.
LogicalResult BinaryOp::canonicalize(BinaryOp op, PatternRewriter &rewriter) {
  double exponent = op.getKind() == BinaryKind::Pow ? matchSplat(op.getRhs()).value_or(0) : 0;
  if (exponent != 2 && exponent != 3)
    return failure();
  GraphBuilder graph(rewriter, op.getLoc());
  Value square = graph.mul(op.getLhs(), op.getLhs());
  rewriter.replaceOp(op, exponent == 2 ? square : graph.mul(square, op.getLhs()));
  return success();
}

OpFoldResult SelectOp::fold(FoldAdaptor) {
  if (std::optional<double> condition = matchSplat(getCondition()))
    return *condition != 0 ? getOnTrue() : getOnFalse();
  return {};
}

OpFoldResult CastOp::fold(FoldAdaptor) { return foldIfSameType(*this); }

OpFoldResult BitcastOp::fold(FoldAdaptor) { return foldChain(*this); }

OpFoldResult BroadcastOp::fold(FoldAdaptor) { return foldChain(*this); }

/// A broadcast that only adds axes of size 1 is a view.
LogicalResult BroadcastOp::canonicalize(BroadcastOp op, PatternRewriter &rewriter) {
  if (getElementCount(op) != getElementCount(op.getInput()))
    return failure();
  rewriter.replaceOpWithNewOp<ReshapeOp>(op, op.getType(), op.getInput());
  return success();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) { return foldChain(*this); }

OpFoldResult RebindOp::fold(FoldAdaptor) { return foldChain(*this); }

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

OpFoldResult SliceOp::fold(FoldAdaptor) {
  bool isForward = llvm::all_of(getStep(), [](int64_t step) { return step > 0; });
  return isForward ? foldIfSameType(*this) : OpFoldResult();
}

OpFoldResult PadOp::fold(FoldAdaptor) { return foldIfSameType(*this); }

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

} // namespace dropforge
