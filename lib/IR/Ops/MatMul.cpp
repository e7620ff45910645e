#include "dropforge/IR/Ops/MatMul.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult MatMulOp::verify() {
  Shape shape = getShape(getLhs());
  if (failed(expectMinimumRank(*this, getLhs(), 2)) ||
      failed(expectRank(*this, "result", getRank(*this), getRank(getLhs()))))
    return failure();
  Dim depth = shape.back(), columns = getShape(*this).back();
  bool isShared = getRank(getRhs()) == (getPacked() ? 3 : 2);
  Shape matrix(shape.begin(), isShared ? shape.begin() : shape.end() - 2);
  matrix.append({depth, columns});
  shape.back() = columns;
  if (failed(expectMatrix(*this, "rhs", getRhs(), matrix, getPacked())))
    return failure();
  return expectResultShape(*this, shape);
}

LogicalResult PackOp::verify() {
  if (failed(expectMinimumRank(*this, getInput(), 2)))
    return failure();
  return expectMatrix(*this, "result", *this, getShape(getInput()), /*packed=*/true);
}

Shape getPackedShape(ArrayRef<Dim> matrix, int64_t width) {
  Shape shape(matrix.drop_back(2));
  shape.append({ceilDiv(matrix.back(), width), matrix[matrix.size() - 2], width});
  return shape;
}

static const RegisterOps<MatMulOp, PackOp> registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/MatMul.cpp.inc"
