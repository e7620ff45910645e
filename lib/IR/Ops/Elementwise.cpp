#include "dropforge/IR/Ops/Elementwise.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"
#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult UnaryOp::verify() {
  Type type = getType();
  bool takesIntegers = llvm::is_contained(
      {UnaryKind::Neg, UnaryKind::Abs, UnaryKind::Relu, UnaryKind::Sign}, getKind());
  bool accepted = getKind() == UnaryKind::Not ? !isFloat(type)
                                              : isFloat(type) || (takesIntegers && isInteger(type));
  return expectElements(*this, accepted, stringifyUnaryKind(getKind()));
}

LogicalResult BinaryOp::verify() {
  bool isLogical =
      llvm::is_contained({BinaryKind::And, BinaryKind::Or, BinaryKind::Xor}, getKind());
  bool accepted = isLogical ? !isFloat(getType()) : !isBool(getType());
  if (getKind() == BinaryKind::Rem)
    accepted = isFloat(getType());
  if (getKind() == BinaryKind::ShiftLeft || getKind() == BinaryKind::ShiftRight)
    accepted = getElementType(*this).isUnsignedInteger();
  return expectElements(*this, accepted, stringifyBinaryKind(getKind()));
}

OpFoldResult BinaryOp::fold(FoldAdaptor) {
  // An untrained model's gains are all 1, and must stay in the graph to be found trainable.
  if (Operation *source = getRearrangedValue(getRhs()).getDefiningOp();
      source && source->hasAttr(tracedAttrName))
    return {};
  bool hasUnit =
      llvm::is_contained({BinaryKind::Mul, BinaryKind::Div, BinaryKind::Pow}, getKind()) ||
      (getKind() == BinaryKind::And && isBool(getType()));
  return hasUnit && matchSplat(getRhs()) == 1 ? getLhs() : OpFoldResult();
}

/// Squares and cubes become multiplications, which are many times faster than `pow`.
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

LogicalResult CastOp::verify() { return expectResultShape(*this, getShape(getInput())); }

OpFoldResult CastOp::fold(FoldAdaptor) { return foldIfSameType(*this); }

static const RegisterOps<UnaryOp, BinaryOp, CompareOp, SelectOp, CheckOp, CastOp, DetachOp>
    registration;

} // namespace dropforge

#include "dropforge/IR/Ops/ElementwiseEnums.cpp.inc"
#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Elementwise.cpp.inc"
