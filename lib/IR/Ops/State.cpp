#include "dropforge/IR/Ops/State.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult TrainingOp::verify() {
  if (ElementsAttr weights = getClassWeightsAttr();
      weights && (!weights.getElementType().isF64() || weights.getShapedType().getRank() != 1 ||
                  !isGraphTensor(weights.getType()) || failed(expectBytes(*this, weights))))
    return emitOpError() << "the class weights must be a constant vector of f64";
  return getOnnxAttr() ? expectBytes(*this, getOnnxAttr()) : success();
}

LogicalResult VariableOp::verify() {
  if (!isGraphTensor(getType()) || !isFloat(getType()) || isHalf(getType()))
    return emitOpError() << "must be a tensor of f32 or f64, but is " << getType();
  if (!getAxes().empty() && !isPermutation(getAxes(), int64_t(getShape(getType()).size())))
    return emitOpError() << "[" << getAxes() << "] is not a permutation of its axes";
  return expectBytes(*this, getInitial());
}

LogicalResult FrozenOp::verify() {
  if (!isGraphTensor(getValue().getType()))
    return emitOpError() << "must be a tensor, but is " << getValue().getType();
  if (getOriginal() &&
      (!isGraphTensor(*getOriginal()) || !getElement() || getSizes().size() != getStrides().size()))
    return emitOpError("needs an original tensor, an element type, and a stride for each size");
  return expectBytes(*this, getValue());
}

LogicalResult AdapterOp::verify() {
  if (double ratio = getDropout().convertToDouble(); !(ratio >= 0 && ratio < 1))
    return emitOpError() << "the dropout must be in [0, 1), but is " << ratio;
  return success();
}

TrainingOp findTraining(ModuleOp module) {
  auto found = module.getOps<TrainingOp>();
  return found.empty() ? nullptr : *found.begin();
}

func::FuncOp findTrainingFunction(ModuleOp module, StringRef name) {
  auto function = module.lookupSymbol<func::FuncOp>(name);
  return findTraining(module) && function && function.getBody().hasOneBlock() ? function : nullptr;
}

SmallVector<VariableOp> getParameters(ModuleOp module) {
  return llvm::filter_to_vector(module.getOps<VariableOp>(), [](VariableOp variable) {
    return variable.getKind() == VariableKind::Parameter;
  });
}

RankedTensorType getParameterBlockType(ModuleOp module) {
  SmallVector<VariableOp> parameters = getParameters(module);
  int64_t lines = 0;
  for (VariableOp parameter : parameters) {
    if (getElementTypeOrSelf(parameter.getType()) != getElementTypeOrSelf(parameters[0].getType()))
      return nullptr;
    lines += llvm::divideCeilSigned(parameter.getInitial().getNumElements() *
                                        getElementBytes(parameter.getType()),
                                    bufferAlignment);
  }
  if (lines == 0)
    return nullptr;
  Type element = getElementTypeOrSelf(parameters[0].getType());
  return getTensorType({lines, bufferAlignment / getElementBytes(element)}, element);
}

RankedTensorType getSettingListType(ModuleOp module, Type element) {
  return getTensorType({int64_t(getParameters(module).size()), 8 / getElementBytes(element)},
                       element);
}

static const RegisterOps<TrainingOp, VariableOp, FrozenOp, AdapterOp, ReadOp> registration;

} // namespace dropforge

#include "dropforge/IR/Ops/StateEnums.cpp.inc"
#define GET_OP_CLASSES
#include "dropforge/IR/Ops/State.cpp.inc"
