#include "dropforge/IR/Ops/State.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {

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

static const RegisterOps<TrainingOp, VariableOp, ReadOp> registration;

} // namespace dropforge

#include "dropforge/IR/Ops/StateEnums.cpp.inc"
#define GET_OP_CLASSES
#include "dropforge/IR/Ops/State.cpp.inc"
