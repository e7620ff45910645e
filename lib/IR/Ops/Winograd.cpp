#include "dropforge/IR/Ops/Winograd.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {
namespace {

/// Checks that `tiles` has the batch and the channels of `image`, and tiles of `points` by
/// `points`.
LogicalResult expectTiles(Operation *op, Value image, Value tiles, int64_t points) {
  if (failed(expectRank(op, "the image", getRank(image), 4)) ||
      failed(expectRank(op, "the tiles", getRank(tiles), 5)))
    return failure();
  Shape shape = getShape(tiles);
  return expectShape(op, "the tiles", tiles,
                     {getShape(image)[0], shape[1], shape[2], points * points, getShape(image)[3]});
}

LogicalResult expectTransform(Operation *op, DenseElementsAttr matrix) {
  if (matrix.getType().getRank() == 2 && !matrix.empty())
    return success();
  return op->emitOpError("needs a matrix with some rows and columns");
}

/// Checks the untransformed filter of the Winograd convolution `op`, whose output transform is
/// `back`.
LogicalResult expectTaps(Operation *op, Value image, Value taps, DenseElementsAttr back) {
  if (failed(expectRank(op, "the taps", getRank(taps), 4)))
    return failure();
  int64_t side = back.getType().getDimSize(1) - back.getType().getDimSize(0) + 1;
  Dim groups = max(floorDiv(getShape(taps)[0], std::max<int64_t>(side * side, 1)), 1);
  return expectPacked(op, "the taps", taps,
                      {side * side * groups, floorDiv(getShape(image)[3], groups),
                       floorDiv(getShape(op->getResult(0))[3], groups)},
                      Packing());
}

} // namespace

LogicalResult WinogradInputOp::verify() {
  if (failed(expectTransform(*this, getMatrix())))
    return failure();
  return expectTiles(*this, getInput(), getResult(), getMatrix().getType().getDimSize(0));
}

LogicalResult WinogradOutputOp::verify() {
  if (failed(expectTransform(*this, getMatrix())) ||
      failed(expectTiles(*this, getResult(), getInput(), getMatrix().getType().getDimSize(1))))
    return failure();
  Shape tiles = getShape(getInput());
  for (int64_t axis : {1, 2})
    tiles[axis] = ceilDiv(getShape(*this)[axis], getMatrix().getType().getDimSize(0));
  if (failed(expectShape(*this, "the tiles", getInput(), tiles)) ||
      failed(expectRank(*this, "the image", getRank(getImage()), 4)))
    return failure();
  if (!getFilterGradient())
    return expectTaps(*this, getImage(), getFactor(), getMatrix());
  if (failed(expectRank(*this, "the gradient", getRank(getFactor()), 4)))
    return failure();
  Shape gradient = getShape(getFactor());
  return expectShape(*this, "the gradient", getFactor(),
                     {getShape(getImage())[0], gradient[1], gradient[2], tiles.back()});
}

LogicalResult WinogradConvOp::verify() {
  if (failed(expectTransform(*this, getForward())) || failed(expectTransform(*this, getBack())) ||
      failed(expectRank(*this, "input", getRank(getInput()), 4)) ||
      failed(expectRank(*this, "result", getRank(*this), 4)))
    return failure();
  int64_t points = getBack().getType().getDimSize(1);
  if (getForward().getType().getShape() != ArrayRef{points, points})
    return emitOpError() << "needs a forward matrix of " << points << " by " << points;
  Shape input = getShape(getInput()), result = getShape(*this);
  result[0] = input[0];
  if (failed(expectResultShape(*this, result)) ||
      failed(expectTaps(*this, getInput(), getTaps(), getBack())))
    return failure();
  return expectPacked(*this, "filter", getFilter(), {points * points, input[3], result[3]},
                      Packing());
}

static const RegisterOps<WinogradInputOp, WinogradOutputOp, WinogradConvOp> registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Winograd.cpp.inc"
