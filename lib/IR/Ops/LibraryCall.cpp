#include "dropforge/IR/Ops/LibraryCall.h"

#include "dropforge/IR/RecurrentScan.h"
#include "lib/IR/Ops/Definition.h"

namespace dropforge {
namespace {

//===----------------------------------------------------------------------===//
// Rules that several calls share
//===----------------------------------------------------------------------===//

LogicalResult expectTypes(Operation *op, ArrayRef<Type> operands, ArrayRef<Type> results) {
  if (llvm::equal(operands, op->getOperandTypes()) && llvm::equal(results, op->getResultTypes()))
    return success();
  return op->emitOpError() << "must have the type "
                           << FunctionType::get(op->getContext(), operands, results);
}

LogicalResult expectTf32OnlyOnF32(auto op) {
  Type type = getElementType(op->getResult(0));
  if (op.getTf32() && !type.isF32())
    return op.emitOpError() << "can use tf32 only on f32, but its elements are " << type;
  return success();
}

LogicalResult expectNoBfloat16(Operation *op) {
  if (getElementType(op->getResult(0)).isBF16())
    return op->emitOpError("has no form for bf16 in cuDNN");
  return success();
}

LogicalResult expectRatio(Operation *op, mlir::FloatAttr ratio) {
  if (!ratio || (ratio.getValueAsDouble() > 0 && ratio.getValueAsDouble() < 1))
    return success();
  return op->emitOpError() << "needs a ratio above 0 and below 1, but has "
                           << ratio.getValueAsDouble();
}

std::optional<Resource> getDropoutResource(mlir::FloatAttr ratio) {
  return ratio ? std::optional(Resource::CudnnDropout) : std::nullopt;
}

/// `image` and `windows` are the input and the output of the forward convolution.
LogicalResult verifyConvolution(auto op, Value image, Value filter, Value windows) {
  WindowAttr window = op.getWindow();
  if (window.getRank() > maxCudnnSpatialRank)
    return op.emitOpError() << "convolves up to " << maxCudnnSpatialRank
                            << " spatial axes, but has " << window.getRank();
  if (failed(expectImageRanks(op, window, image == op.getInput() ? windows : image)))
    return failure();
  bool hasChannelsFirst = op.getChannelsFirst();
  Shape input = getChannelsLastShape(image, hasChannelsFirst);
  Dim channels = getChannelsLastShape(windows, hasChannelsFirst).back();
  auto layOut = [&](const Dim &first, Shape middle, const Dim &last) {
    middle.insert(hasChannelsFirst ? middle.begin() : middle.end(), last);
    middle.insert(middle.begin(), first);
    return middle;
  };
  Shape pixels = window.getOutputSizes(ArrayRef(input).drop_front().drop_back());
  return success(succeeded(expectShape(op, windows == op.getResult() ? "result" : "operand",
                                       windows, layOut(input.front(), pixels, channels))) &&
                 succeeded(expectShape(op, "filter", filter,
                                       layOut(channels, Shape(window.getSize()),
                                              floorDiv(input.back(), int64_t(op.getGroups()))))) &&
                 succeeded(expectTf32OnlyOnF32(op)) &&
                 succeeded(expectPlaces(op, op.getPlacesAttr())));
}

/// An absent `value` passes.
LogicalResult expectCount(Operation *op, StringRef what, Value value, const Dim &expected) {
  if (!value || getElementCount(value) == expected)
    return success();
  return op->emitOpError() << what << " must have " << expected.str() << " elements, but has "
                           << getElementCount(value).str();
}

LogicalResult expectView(Operation *op, DimsAttr view, size_t strides) {
  if (view.getDims().size() == strides + 1)
    return success();
  return op->emitOpError() << "needs a position and " << strides << " strides in a view, but has "
                           << toString(view.getDims());
}

/// Checks all but the gradient's own operands and results.
LogicalResult verifyAttention(auto op) {
  if (op.getSizes().getDims().size() != 7)
    return op.emitOpError() << "needs 7 sizes, but has " << toString(op.getSizes().getDims());
  AttentionSizes sizes(op.getSizes().getDims());
  for (const Dim &size : {sizes.keySize, sizes.valueSize})
    if (!isCudnnHeadSize(size.getStatic().value_or(0)))
      return op.emitOpError() << "has no form in cuDNN for a head size of " << size.str();
  Type type = getElementType(op.getOutput());
  for (Value operand :
       std::array<Value, 4>{op.getQueries(), op.getKeys(), op.getValues(), op.getBias()})
    if (!isHalf(type) || (operand && getElementType(operand) != type))
      return op.emitOpError("needs one half-precision type for its heads and its bias");
  for (DimsAttr view : {op.getQueryView(), op.getKeyView(), op.getValueView()})
    if (failed(expectView(op, view, 3)))
      return failure();
  if (Value bias = op.getBias()) {
    Shape scores = {sizes.batch, sizes.heads, sizes.queries, sizes.keys};
    for (auto [size, own] : llvm::zip(MutableArrayRef(scores).drop_back(), getShape(bias)))
      size = own == 1 ? 1 : size;
    if (failed(expectShape(op, "bias", bias, scores)))
      return failure();
  }
  Value seed = op.getSeed(), statistics = op.getStatistics();
  if (bool(seed) != bool(op.getRatioAttr()) ||
      (seed && (getElementCount(seed) != 2 || !getElementType(seed).isInteger(64))))
    return op.emitOpError("needs a seed of two i64 if it has a ratio, and otherwise none");
  Type rows = getTensorType({sizes.batch, sizes.heads, sizes.queries}, widenHalf(type));
  if (statistics && statistics.getType() != rows)
    return op.emitOpError() << "needs statistics of the type " << rows;
  return success(
      succeeded(expectShape(op, "output", op.getOutput(),
                            {sizes.batch, sizes.queries, sizes.heads, sizes.valueSize})) &&
      succeeded(expectRatio(op, op.getRatioAttr())) &&
      succeeded(expectPlaces(op, op.getPlacesAttr())));
}

LogicalResult verifyDropout(auto op, ArrayRef<Type> operands, ArrayRef<Type> results) {
  return success(succeeded(expectTypes(op, operands, results)) && succeeded(expectNoBfloat16(op)) &&
                 succeeded(expectRatio(op, op.getRatioAttr())) &&
                 succeeded(expectPlaces(op, op.getPlacesAttr())));
}

/// The types of a `df.cudnn_rnn`.
struct RnnTypes {
  SmallVector<Type> operands, results;
};

/// Checks a stack's attributes, and infers all its types from the input and from `weights`, which
/// are the layers' weights or their gradients.
FailureOr<RnnTypes> verifyRnnAndInferTypes(auto op, ValueRange weights) {
  if (weights.empty() || weights.size() % 3 != 0)
    return op.emitOpError() << "needs three weights for each layer, but has " << weights.size();
  Shape input = getShape(op.getInput()), recurrence = getShape(weights[1]);
  if (input.size() != 3 || recurrence.size() != 3 || (recurrence[0] != 1 && recurrence[0] != 2))
    return op.emitOpError("needs an input and a recurrence of 3 axes, and one or two directions");
  if (failed(expectNoBfloat16(op)) || failed(expectTf32OnlyOnF32(op)) ||
      failed(expectRatio(op, op.getRatioAttr())) || failed(expectPlaces(op, op.getPlacesAttr())))
    return failure();

  auto typeOf = [&](const Shape &shape) -> Type {
    return getTensorType(shape, getElementType(op.getInput()));
  };
  int64_t layers = int64_t(weights.size()) / 3;
  Dim directions = recurrence[0], hidden = recurrence[2];
  Dim gateRows = getGateCount(op.getCell()) * hidden;
  RnnTypes types = {{typeOf(input)}, {typeOf({input[0], input[1], directions * hidden})}};
  for (SmallVector<Type> *list : {&types.operands, &types.results})
    list->append(getStateCount(op.getCell()), typeOf({layers * directions, input[1], hidden}));
  for (int64_t layer : llvm::seq(layers))
    types.operands.append(
        {typeOf({directions, gateRows, layer == 0 ? input[2] : directions * hidden}),
         typeOf({directions, gateRows, hidden}), typeOf({directions, 2 * gateRows})});
  return types;
}

} // namespace

//===----------------------------------------------------------------------===//
// Matmul and convolution
//===----------------------------------------------------------------------===//

LogicalResult CublasMatMulOp::verify() {
  ArrayRef<Dim> sizes = getSizes().getDims();
  if (sizes.size() != 4)
    return emitOpError() << "needs the sizes [batches, M, N, K], but has " << toString(sizes);
  const Dim &batches = sizes[0], &m = sizes[1], &n = sizes[2], &k = sizes[3];
  auto expectOperand = [&](StringRef what, Value operand, DimsAttr view, const Dim &count) {
    return view ? expectView(*this, view, 2) : expectCount(*this, what, operand, count);
  };
  if (failed(expectOperand("lhs", getLhs(), getLhsViewAttr(), batches * m * k)) ||
      failed(expectOperand("rhs", getRhs(), getRhsViewAttr(), batches * k * n)) ||
      failed(expectCount(*this, "bias", getBias(), n)) ||
      failed(expectCount(*this, "residual", getResidual(), batches * m * n)) ||
      failed(expectCount(*this, "result", getResult(), batches * m * n)))
    return failure();
  // The runtime answers K = 0 with zeros, without a call that could apply the epilogue.
  if ((getBias() || getGeluTanh()) && (batches != 1 || !isKnownLess(0, k)))
    return emitOpError() << "can have an epilogue only with one batch and a positive K, but has "
                         << toString(sizes);
  if (getResidual() && !isKnownLess(0, k))
    return emitOpError() << "can have a residual only with a positive K, but has " << k.str();
  return success(succeeded(expectTf32OnlyOnF32(*this)) &&
                 succeeded(expectPlaces(*this, getPlacesAttr())));
}

Shape getChannelsLastShape(Value tensor, bool hasChannelsFirst) {
  Shape shape = getShape(tensor);
  if (hasChannelsFirst)
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

LogicalResult CudnnConvOp::verify() {
  if (failed(verifyConvolution(*this, getInput(), getFilter(), getResult())))
    return failure();
  if ((getBias() || getResidual() || getRelu()) &&
      (getChannelsFirst() || getElementType(getResult()).isF64()))
    return emitOpError("can have an epilogue only with its channels last, and not in f64");
  return success(
      succeeded(expectCount(*this, "bias", getBias(), getShape(getResult()).back())) &&
      succeeded(expectCount(*this, "residual", getResidual(), getElementCount(getResult()))));
}

LogicalResult CudnnConvTransposeOp::verify() {
  return verifyConvolution(*this, getResult(), getFilter(), getInput());
}

LogicalResult CudnnFilterGradientOp::verify() {
  return verifyConvolution(*this, getInput(), getResult(), getGradient());
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

LogicalResult CudnnAttentionOp::verify() { return verifyAttention(*this); }

LogicalResult CudnnAttentionGradientOp::verify() {
  if (failed(verifyAttention(*this)))
    return failure();
  AttentionSizes sizes(getSizes().getDims());
  auto typeOf = [&](const Dim &length, const Dim &heads, const Dim &size) -> Type {
    return getTensorType({sizes.batch, length, heads, size}, getElementType(getOutput()));
  };
  SmallVector<Type> operands(getOperandTypes());
  operands.back() = getOutput().getType();
  return expectTypes(*this, operands,
                     {typeOf(sizes.queries, sizes.heads, sizes.keySize),
                      typeOf(sizes.keys, sizes.keyHeads, sizes.keySize),
                      typeOf(sizes.keys, sizes.keyHeads, sizes.valueSize)});
}

//===----------------------------------------------------------------------===//
// Dropout
//===----------------------------------------------------------------------===//

RankedTensorType getReserveType(Value input) {
  return getTensorType(ceilDiv(getElementCount(input), 32),
                       IntegerType::get(input.getContext(), 32));
}

LogicalResult CudnnDropoutOp::verify() {
  Type type = getInput().getType();
  return verifyDropout(*this, type, {type, getReserveType(getInput())});
}

Value CudnnDropoutOp::getInPlaceOperand() { return getInput(); }

std::optional<Resource> CudnnDropoutOp::getResource(Mode) { return Resource::CudnnDropout; }

LogicalResult CudnnDropoutGradientOp::verify() {
  Type type = getInput().getType();
  return verifyDropout(*this, {type, getReserveType(getInput())}, type);
}

Value CudnnDropoutGradientOp::getInPlaceOperand() { return getInput(); }

std::optional<Resource> CudnnDropoutGradientOp::getResource(Mode) { return Resource::CudnnDropout; }

//===----------------------------------------------------------------------===//
// Recurrent layers
//===----------------------------------------------------------------------===//

LogicalResult CudnnRnnOp::verify() {
  FailureOr<RnnTypes> types = verifyRnnAndInferTypes(*this, getWeights());
  return failed(types) ? failure() : expectTypes(*this, types->operands, types->results);
}

std::optional<Resource> CudnnRnnOp::getResource(Mode) { return getDropoutResource(getRatioAttr()); }

void CudnnRnnOp::getEffects(SmallVectorImpl<mlir::MemoryEffects::EffectInstance> &effects) {
  if (getRatioAttr())
    effects.emplace_back(mlir::MemoryEffects::Write::get());
}

LogicalResult CudnnRnnGradientOp::verify() {
  FailureOr<RnnTypes> forward = verifyRnnAndInferTypes(*this, getWeightGradients());
  if (failed(forward))
    return failure();
  // The forward call's input and initial states, its output, and its results' gradients.
  SmallVector<Type> operands(ArrayRef(forward->operands).take_front(forward->results.size()));
  operands.push_back(forward->results.front());
  operands.append(forward->results);
  return expectTypes(*this, operands, forward->operands);
}

std::optional<Resource> CudnnRnnGradientOp::getResource(Mode) {
  return getDropoutResource(getRatioAttr());
}

static const RegisterOps<CublasMatMulOp, CudnnConvOp, CudnnConvTransposeOp, CudnnFilterGradientOp,
                         CudnnAttentionOp, CudnnAttentionGradientOp, CudnnDropoutOp,
                         CudnnDropoutGradientOp, CudnnRnnOp, CudnnRnnGradientOp>
    registration;

} // namespace dropforge

#include "dropforge/IR/Ops/LibraryCallEnums.cpp.inc"
#include "dropforge/IR/Ops/LibraryCallInterface.cpp.inc"
#define GET_OP_CLASSES
#include "dropforge/IR/Ops/LibraryCall.cpp.inc"
