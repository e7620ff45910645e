// The rules of each op that traits cannot state.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Model.h"

namespace dropforge {
namespace {

LogicalResult expectShape(Operation *op, StringRef what, Value value, ArrayRef<Dim> expected) {
  if (ArrayRef(getShape(value)) == expected)
    return success();
  return op->emitOpError() << what << " must have shape " << toString(expected) << ", but has "
                           << toString(getShape(value));
}

LogicalResult expectResultShape(Operation *op, ArrayRef<Dim> expected) {
  return expectShape(op, "result", op->getResult(0), expected);
}

LogicalResult expectRank(Operation *op, StringRef what, size_t found, int64_t expected) {
  if (int64_t(found) == expected)
    return success();
  return op->emitOpError() << what << " must have rank " << expected << ", but has " << found;
}

LogicalResult expectAxis(Operation *op, int64_t axis, int64_t rank) {
  if (0 <= axis && axis < rank)
    return success();
  return op->emitOpError() << "axis " << axis << " is outside a tensor of rank " << rank;
}

LogicalResult expectAxes(Operation *op, ArrayRef<int64_t> axes, int64_t rank) {
  if (std::ranges::adjacent_find(axes, std::greater_equal<>()) != axes.end())
    return op->emitOpError() << "needs ascending axes, but has [" << axes << "]";
  return success(
      llvm::all_of(axes, [&](int64_t axis) { return succeeded(expectAxis(op, axis, rank)); }));
}

LogicalResult expectMinimumRank(Operation *op, Value operand, int64_t minimum) {
  if (getRank(operand) >= minimum)
    return success();
  return op->emitOpError() << "needs a rank of at least " << minimum << ", but an operand has "
                           << getRank(operand);
}

LogicalResult expectElements(Operation *op, bool accepted, StringRef kind) {
  if (accepted)
    return success();
  return op->emitOpError() << "'" << kind << "' does not take "
                           << getElementName(op->getOperand(0).getType());
}

/// Checks the right-hand side of a product, which is `matrix` or its packed form.
LogicalResult expectMatrix(Operation *op, StringRef what, Value operand, ArrayRef<Dim> matrix,
                           bool packed) {
  if (!packed)
    return expectShape(op, what, operand, matrix);
  int64_t width = getRank(operand) > 0 ? getShape(operand).back().getStatic().value_or(0) : 0;
  if (width < 1)
    return op->emitOpError() << "panels must have a static, positive width";
  return expectShape(op, what, operand, getPackedShape(matrix, width));
}

/// Checks the ranks, and the result's batch and spatial sizes.
LogicalResult expectWindowed(Operation *op, WindowAttr window, bool ceil, const Dim &channels) {
  Shape input = getShape(op->getOperand(0));
  Shape result = {input.front()};
  result.append(window.getOutputSizes(ArrayRef(input).drop_front().drop_back(), ceil));
  result.push_back(channels);
  return expectResultShape(op, result);
}

} // namespace

LogicalResult ConstantOp::verify() {
  if (isa<DenseIntOrFPElementsAttr>(getValue()))
    return success();
  auto resource = dyn_cast<DenseResourceElementsAttr>(getValue());
  if (!resource)
    return emitOpError("value must be 'dense' or 'dense_resource'");
  if (getByteSize(getResult()) != int64_t(resource.getData().size()))
    return emitOpError() << "needs " << getByteSize(getResult()).str()
                         << " bytes, but its resource has " << resource.getData().size();
  return success();
}

LogicalResult DimOp::verify() {
  if (getElementCount(getResult()) != int64_t(getDims().getDims().size()))
    return emitOpError() << "has " << getDims().getDims().size() << " values for "
                         << getElementCount(getResult()).str() << " elements";
  return success();
}

LogicalResult IotaOp::verify() { return expectAxis(*this, int64_t(getAxis()), getRank(*this)); }

LogicalResult UnaryOp::verify() {
  Type type = getType();
  bool takesIntegers =
      llvm::is_contained({UnaryKind::Neg, UnaryKind::Abs, UnaryKind::Relu}, getKind());
  bool accepted = getKind() == UnaryKind::Not ? isBool(type)
                                              : isFloat(type) || (takesIntegers && isInteger(type));
  return expectElements(*this, accepted, stringifyUnaryKind(getKind()));
}

LogicalResult BinaryOp::verify() {
  bool isLogical =
      llvm::is_contained({BinaryKind::And, BinaryKind::Or, BinaryKind::Xor}, getKind());
  bool accepted =
      getKind() == BinaryKind::Pow ? isFloat(getType()) : isLogical == isBool(getType());
  return expectElements(*this, accepted, stringifyBinaryKind(getKind()));
}

LogicalResult CastOp::verify() { return expectResultShape(*this, getShape(getInput())); }

LogicalResult BroadcastOp::verify() {
  Shape from = getShape(getInput()), to = getShape(getResult());
  bool fits = from.size() <= to.size();
  for (auto [size, target] : llvm::zip(llvm::reverse(from), llvm::reverse(to)))
    fits &= size == 1 || size == target;
  if (!fits)
    return emitOpError() << "cannot broadcast " << toString(from) << " to " << toString(to);
  return success();
}

LogicalResult ReshapeOp::verify() {
  if (getElementCount(getInput()) != getElementCount(getResult()))
    return emitOpError() << "turns " << getElementCount(getInput()).str() << " elements into "
                         << getElementCount(getResult()).str();
  return success();
}

LogicalResult RebindOp::verify() {
  if (failed(expectRank(*this, "result", getRank(*this), getRank(getInput()))))
    return failure();
  for (auto [from, to] : llvm::zip(getShape(getInput()), getShape(*this)))
    if (from.isStatic() && to.isStatic() && from != to)
      return emitOpError() << "turns a size of " << from.str() << " into " << to.str();
  return success();
}

LogicalResult TransposeOp::verify() {
  if (!isPermutation(getPermutation(), getRank(getInput())))
    return emitOpError() << "[" << getPermutation() << "] is not a permutation of "
                         << getRank(getInput()) << " axes";
  return expectResultShape(*this, permute(getShape(getInput()), getPermutation()));
}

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

LogicalResult GatherOp::verify() {
  if (getIndices().empty())
    return emitOpError("needs at least one index");
  auto axis = int64_t(getAxis());
  int64_t end = axis + int64_t(getIndices().size());
  if (failed(expectAxis(*this, axis, getRank(getInput()))) ||
      failed(expectAxis(*this, end - 1, getRank(getInput()))))
    return failure();
  Shape indexShape = getShape(getIndices().front()), shape = getShape(getInput());
  for (Value index : getIndices())
    if (failed(expectShape(*this, "each index", index, indexShape)))
      return failure();
  shape.insert(shape.erase(shape.begin() + axis, shape.begin() + end), indexShape.begin(),
               indexShape.end());
  return expectResultShape(*this, shape);
}

LogicalResult ReduceOp::verify() {
  Shape shape = getShape(getInput());
  if (getAxes().empty())
    return emitOpError("needs at least one axis");
  if (failed(expectAxes(*this, getAxes(), getRank(getInput()))))
    return failure();
  for (int64_t axis : getAxes())
    shape[axis] = 1;
  if (failed(expectElements(*this, getKind() != ReduceKind::Mean || isFloat(getType()), "mean")))
    return failure();
  return expectResultShape(*this, shape);
}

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

LogicalResult ConvOp::verify() {
  int64_t rank = int64_t(getWindow().getRank()) + 2;
  if (failed(expectRank(*this, "input", getRank(getInput()), rank)) ||
      failed(expectRank(*this, "result", getRank(*this), rank)))
    return failure();
  auto groups = int64_t(getGroups());
  Dim channels = getShape(getInput()).back(), outputs = getShape(*this).back();
  if (mod(channels, groups) != 0 || mod(outputs, groups) != 0)
    return emitOpError() << groups << " groups must divide " << channels.str() << " input and "
                         << outputs.str() << " output channels";
  Shape filter(getWindow().getSize());
  filter.append({floorDiv(channels, groups), outputs});
  if (getPacked())
    filter = {groups, product(ArrayRef(filter).drop_back()), floorDiv(outputs, groups)};
  if (failed(expectMatrix(*this, "filter", getFilter(), filter, getPacked())))
    return failure();
  return expectWindowed(*this, getWindow(), /*ceil=*/false, outputs);
}

LogicalResult PackOp::verify() {
  if (failed(expectMinimumRank(*this, getInput(), 2)))
    return failure();
  return expectMatrix(*this, "result", *this, getShape(getInput()), /*packed=*/true);
}

LogicalResult PoolOp::verify() {
  if (failed(expectRank(*this, "input", getRank(getInput()), int64_t(getWindow().getRank()) + 2)) ||
      failed(expectElements(*this, getKind() == PoolKind::Max || isFloat(getType()), "mean")))
    return failure();
  return expectWindowed(*this, getWindow(), getCeil(), getShape(getInput()).back());
}

LogicalResult BatchNormOp::verify() {
  if (failed(expectMinimumRank(*this, getInput(), 1)))
    return failure();
  return expectShape(*this, "scale", getScale(), getShape(getInput()).back());
}

LogicalResult LayerNormOp::verify() { return expectMinimumRank(*this, getInput(), 1); }

LogicalResult SoftmaxOp::verify() { return expectMinimumRank(*this, getInput(), 1); }

LogicalResult DropoutOp::verify() {
  if (std::optional<double> ratio = matchSplat(getRatio()); ratio && !(0 <= *ratio && *ratio < 1))
    return emitOpError() << "the ratio must be in [0, 1), but is " << formatNumber(*ratio);
  return expectAxes(*this, getAxes(), getRank(getInput()));
}

LogicalResult RequireOp::verify() {
  if (getSides().getDims().size() != 2)
    return emitOpError("compares exactly two values");
  return success();
}

LogicalResult FusedOp::verifyRegions() {
  if (!llvm::equal(getBody()->getArgumentTypes(), getInputs().getTypes()))
    return emitOpError("body's arguments must have the types of the inputs");
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), getResultTypes()))
    return emitOpError("body must yield the types of the results");
  if (getPlacesAttr() && getPlacesAttr().size() != getNumResults())
    return emitOpError("needs one place for each result");
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!symbols.lookupNearestSymbolFrom(*this, getKernelAttr()))
    return emitOpError() << "launches " << getKernelAttr() << ", which is not defined";
  if (getPlaces().size() != getNumResults())
    return emitOpError("needs one place for each result");
  return success();
}

} // namespace dropforge
