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
  Shape expected = {getShape(windows).back()};
  llvm::append_range(expected, window.getSize());
  expected.push_back(floorDiv(getShape(image).back(), int64_t(op.getGroups())));
  return success(
      succeeded(expectWindowed(op, image, windows, window, /*ceil=*/false, expected.front())) &&
      succeeded(expectShape(op, "filter", filter, expected)) &&
      succeeded(expectTf32OnlyOnF32(op)) && succeeded(expectPlaces(op, op.getPlacesAttr())));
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
  auto hasCount = [&](StringRef what, Value value, const Dim &expected) {
    if (!value || getElementCount(value) == expected)
      return true;
    emitOpError() << what << " must have " << expected.str() << " elements, but has "
                  << getElementCount(value).str();
    return false;
  };
  if (!hasCount("lhs", getLhs(), batches * m * k) || !hasCount("rhs", getRhs(), batches * k * n) ||
      !hasCount("bias", getBias(), n) || !hasCount("result", getResult(), batches * m * n))
    return failure();
  // The runtime answers K = 0 with zeros, without a call that could apply the epilogue.
  if ((getBias() || getGeluTanh()) && (batches != 1 || !isKnownLess(0, k)))
    return emitOpError() << "can have an epilogue only with one batch and a positive K, but has "
                         << toString(sizes);
  return success(succeeded(expectTf32OnlyOnF32(*this)) &&
                 succeeded(expectPlaces(*this, getPlacesAttr())));
}

LogicalResult CudnnConvOp::verify() {
  return verifyConvolution(*this, getInput(), getFilter(), getResult());
}

LogicalResult CudnnConvTransposeOp::verify() {
  return verifyConvolution(*this, getResult(), getFilter(), getInput());
}

LogicalResult CudnnFilterGradientOp::verify() {
  return verifyConvolution(*this, getInput(), getResult(), getGradient());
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
                         CudnnDropoutOp, CudnnDropoutGradientOp, CudnnRnnOp, CudnnRnnGradientOp>
    registration;

} // namespace dropforge

#include "dropforge/IR/Ops/LibraryCallEnums.cpp.inc"
#include "dropforge/IR/Ops/LibraryCallInterface.cpp.inc"
#define GET_OP_CLASSES
#include "dropforge/IR/Ops/LibraryCall.cpp.inc"
