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
  if (accepted && !isNarrow(op->getOperand(0).getType()))
    return success();
  return op->emitOpError() << "'" << kind << "' does not take "
                           << getElementName(op->getOperand(0).getType());
}

LogicalResult expectBytes(Operation *op, ElementsAttr value) {
  if (isa<DenseIntOrFPElementsAttr>(value))
    return success();
  auto resource = dyn_cast<DenseResourceElementsAttr>(value);
  if (!resource)
    return op->emitOpError("value must be 'dense' or 'dense_resource'");
  if (int64_t bytes = value.getNumElements() * getElementBytes(value.getType());
      bytes != int64_t(resource.getData().size()))
    return op->emitOpError() << "needs " << bytes << " bytes, but its resource has "
                             << resource.getData().size();
  return success();
}

/// `points` is the length of a side of the `tiles`, which must stand for `image`.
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

/// Checks the untransformed filter of the Winograd convolution `op`, whose output transform is
/// `back`.
LogicalResult expectTaps(Operation *op, Value image, Value taps, DenseElementsAttr back) {
  if (failed(expectRank(op, "the taps", getRank(taps), 4)))
    return failure();
  int64_t side = back.getType().getDimSize(1) - back.getType().getDimSize(0) + 1;
  Dim groups = max(floorDiv(getShape(taps)[0], std::max<int64_t>(side * side, 1)), 1);
  return expectMatrix(op, "the taps", taps,
                      {side * side * groups, floorDiv(getShape(image)[3], groups),
                       floorDiv(getShape(op->getResult(0))[3], groups)},
                      /*packed=*/true);
}

/// Checks that sliding `window` over `image` gives `windows`, which have these `channels`.
LogicalResult expectWindowed(Operation *op, Value image, Value windows, WindowAttr window,
                             bool ceil, const Dim &channels) {
  Shape input = getShape(image), result = {input.front()};
  result.append(window.getOutputSizes(ArrayRef(input).drop_front().drop_back(), ceil));
  result.push_back(channels);
  return expectShape(op, windows.getDefiningOp() == op ? "result" : "operand", windows, result);
}

/// For an op with a window, whose first operand and whose result are images.
LogicalResult expectImageRanks(Operation *op, WindowAttr window, Value other) {
  int64_t rank = int64_t(window.getRank()) + 2;
  return failure(failed(expectRank(op, "input", getRank(op->getOperand(0)), rank)) ||
                 failed(expectRank(op, "result", getRank(other), rank)));
}

/// The filter of the convolution that turns `image` into `windows`.
template <typename Op>
FailureOr<Shape> inferFilter(Op op, Value image, Value windows) {
  if (failed(expectImageRanks(op, op.getWindow(), image == op.getInput() ? windows : image)))
    return failure();
  auto groups = int64_t(op.getGroups());
  Dim channels = getShape(image).back(), outputs = getShape(windows).back();
  if (mod(channels, groups) != 0 || mod(outputs, groups) != 0)
    return op.emitOpError() << groups << " groups must divide " << channels.str() << " input and "
                            << outputs.str() << " output channels";
  if (failed(expectWindowed(op, image, windows, op.getWindow(), /*ceil=*/false, outputs)))
    return failure();
  Shape filter(op.getWindow().getSize());
  filter.append({floorDiv(channels, groups), outputs});
  return filter;
}

template <typename Op>
LogicalResult expectPooled(Op op, Value image, Value windows) {
  if (failed(expectImageRanks(op, op.getWindow(), op.getResult())))
    return failure();
  return expectWindowed(op, image, windows, op.getWindow(), op.getCeil(), getShape(image).back());
}

/// Checks that looking `op`'s indices up in `table` gives `found`.
template <typename Op>
LogicalResult expectLookup(Op op, Value table, Value found) {
  if (op.getIndices().empty())
    return op.emitOpError("needs at least one index");
  auto axis = int64_t(op.getAxis());
  int64_t end = axis + int64_t(op.getIndices().size());
  if (failed(expectAxis(op, axis, getRank(table))) ||
      failed(expectAxis(op, end - 1, getRank(table))))
    return failure();
  Shape indexShape = getShape(op.getIndices().front()), shape = getShape(table);
  for (Value index : op.getIndices())
    if (failed(expectShape(op, "each index", index, indexShape)))
      return failure();
  shape.insert(shape.erase(shape.begin() + axis, shape.begin() + end), indexShape.begin(),
               indexShape.end());
  return expectShape(op, found == op.getResult() ? "result" : "updates", found, shape);
}

template <typename Op>
LogicalResult expectChannels(Op op) {
  if (failed(expectMinimumRank(op, op.getInput(), 1)))
    return failure();
  return expectShape(op, "scale", op.getScale(), getShape(op.getInput()).back());
}

} // namespace

LogicalResult ConstantOp::verify() { return expectBytes(*this, getValue()); }

LogicalResult TrainingOp::verify() {
  for (NamedAttribute weight : getReplacedWeights())
    if (auto value = dyn_cast<ElementsAttr>(weight.getValue());
        !value || !isGraphTensor(value.getType()) || failed(expectBytes(*this, value)))
      return emitOpError() << "the replaced weight " << weight.getName()
                           << " must be a constant tensor";
  return getOnnxAttr() ? expectBytes(*this, getOnnxAttr()) : success();
}

LogicalResult VariableOp::verify() {
  if (!isGraphTensor(getType()) || !isFloat(getType()) || isHalf(getType()))
    return emitOpError() << "must be a tensor of f32 or f64, but is " << getType();
  if (!getAxes().empty() && !isPermutation(getAxes(), int64_t(getShape(getType()).size())))
    return emitOpError() << "[" << getAxes() << "] is not a permutation of its axes";
  return expectBytes(*this, getInitial());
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

LogicalResult CastOp::verify() { return expectResultShape(*this, getShape(getInput())); }

LogicalResult BitcastOp::verify() {
  if (getElementType(getInput()).getIntOrFloatBitWidth() != getType().getElementTypeBitWidth())
    return emitOpError() << "needs types of one width, but has "
                         << getElementName(getInput().getType()) << " and "
                         << getElementName(getType());
  return expectResultShape(*this, getShape(getInput()));
}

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

LogicalResult GatherOp::verify() { return expectLookup(*this, getInput(), getResult()); }

LogicalResult ScatterOp::verify() {
  if (getKind() != ScatterKind::Set &&
      failed(expectElements(*this, !isBool(getType()), stringifyScatterKind(getKind()))))
    return failure();
  return expectLookup(*this, getResult(), getUpdates());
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

LogicalResult CumulateOp::verify() {
  if (getKind() != ReduceKind::Sum && getKind() != ReduceKind::Product)
    return emitOpError("takes only a sum or a product");
  return expectAxis(*this, int64_t(getAxis()), getRank(*this));
}

LogicalResult SortOp::verify() {
  if (failed(expectMinimumRank(*this, getInput(), 1)) ||
      failed(expectRank(*this, "result", getRank(*this), getRank(getInput()))))
    return failure();
  Shape shape = getShape(getInput());
  Dim length = std::exchange(shape.back(), getShape(*this).back());
  if (isKnownLess(length, shape.back()) || !getElementType(*this).isSignlessInteger(64))
    return emitOpError() << "must give at most " << length.str() << " indices, as i64";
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
  FailureOr<Shape> filter = inferFilter(*this, getInput(), getResult());
  if (failed(filter))
    return failure();
  auto groups = int64_t(getGroups());
  if (getPacked())
    filter =
        Shape{groups, product(ArrayRef(*filter).drop_back()), floorDiv(filter->back(), groups)};
  return expectMatrix(*this, "filter", getFilter(), *filter, getPacked());
}

LogicalResult ConvTransposeOp::verify() {
  FailureOr<Shape> filter = inferFilter(*this, getResult(), getInput());
  return failed(filter) ? failure() : expectShape(*this, "filter", getFilter(), *filter);
}

LogicalResult FilterGradientOp::verify() {
  FailureOr<Shape> shape = inferFilter(*this, getInput(), getGradient());
  if (failed(shape))
    return failure();
  shape->insert(shape->begin(), getRank(*this) > 0 ? getShape(*this).front() : 1);
  return expectResultShape(*this, *shape);
}

LogicalResult PackOp::verify() {
  if (failed(expectMinimumRank(*this, getInput(), 2)))
    return failure();
  return expectMatrix(*this, "result", *this, getShape(getInput()), /*packed=*/true);
}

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
  return expectMatrix(*this, "filter", getFilter(), {points * points, input[3], result[3]},
                      /*packed=*/true);
}

LogicalResult PoolOp::verify() {
  if (failed(expectElements(*this, getKind() == PoolKind::Max || isFloat(getType()), "mean")))
    return failure();
  return expectPooled(*this, getInput(), getResult());
}

LogicalResult PoolArgmaxOp::verify() { return expectPooled(*this, getInput(), getResult()); }

LogicalResult PoolGradientOp::verify() {
  if (bool(getArgmax()) != (getKind() == PoolKind::Max))
    return emitOpError("takes winners for 'max', and for no other kind");
  if (getArgmax() && failed(expectShape(*this, "winners", getArgmax(), getShape(getGradient()))))
    return failure();
  return expectPooled(*this, getResult(), getGradient());
}

LogicalResult BatchNormOp::verify() { return expectChannels(*this); }

LogicalResult BatchNormTrainingOp::verify() { return expectChannels(*this); }

LogicalResult LayerNormGradientOp::verify() { return expectMinimumRank(*this, getInput(), 1); }

LogicalResult SoftmaxGradientOp::verify() { return expectMinimumRank(*this, getOutput(), 1); }

LogicalResult LayerNormOp::verify() { return expectMinimumRank(*this, getInput(), 1); }

LogicalResult SoftmaxOp::verify() { return expectMinimumRank(*this, getInput(), 1); }

LogicalResult DropoutOp::verify() {
  if (std::optional<double> ratio = matchSplat(getRatio()); ratio && !(0 <= *ratio && *ratio < 1))
    return emitOpError() << "the ratio must be in [0, 1), but is " << formatNumber(*ratio);
  return expectAxes(*this, getAxes(), getRank(getInput()));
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

LogicalResult RecurrentOp::verify() {
  if (getRank(getInput()) != 3 || getRank(getRecurrence()) != 3)
    return emitOpError("needs an input and a recurrence of 3 axes");
  bool isLstm = getCell() == Cell::Lstm;
  Shape input = getShape(getInput());
  Dim directions = getShape(getRecurrence()).front(), hidden = getShape(getRecurrence()).back();
  Dim width = int64_t(isLstm ? 4 : getCell() == Cell::Gru ? 3 : 1) * hidden;
  auto describe = [&](const Shape &shape) -> Type {
    return getTensorType(shape, getElementType(getInput()));
  };
  SmallVector<Type> operands = {describe(input), describe({directions, width, input[2]}),
                                describe({directions, width, hidden}),
                                describe({directions, 2 * width})},
                    results = {describe({input[0], input[1], directions * hidden})};
  for (SmallVector<Type> *types : {&operands, &results})
    types->append(1 + isLstm, describe({directions, input[1], hidden}));
  if ((directions != 1 && directions != 2) || !llvm::equal(operands, getOperandTypes()) ||
      !llvm::equal(results, getResultTypes()))
    return emitOpError() << "needs one or two directions, and the type "
                         << FunctionType::get(getContext(), operands, results);
  return success();
}

LogicalResult LibraryCallOp::verify() {
  for (NamedAttribute parameter : getParameters())
    if (!isa<DimsAttr, FloatAttr>(parameter.getValue()))
      return emitOpError() << "parameter " << parameter.getName()
                           << " must be a float or a #df.dims";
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
