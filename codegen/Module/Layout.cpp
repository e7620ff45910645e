#include "dropforge/Codegen/Layout.h"

#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"

namespace dropforge {

WeightLayout::WeightLayout(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>()) {
    for (unsigned argument : llvm::seq(function.getNumArguments()))
      add(function.getArgAttrOfType<ElementsAttr>(argument, defaultAttrName));
    // Weights lie in the order of their first use, so that a run reads them from front to back.
    for (Operation &op : function.getOps())
      for (Value operand : op.getOperands())
        if (auto constant = getViewedValue(operand).getDefiningOp<ConstantOp>())
          add(constant.getValue());
  }
  for (VariableOp variable : module.getOps<VariableOp>())
    add(variable.getInitial());
  // No kernel reads what is new from here on, so a GPU does not get it.
  if (TrainingOp training = findTraining(module))
    add(training.getOnnxAttr());
  for (FrozenOp frozen : module.getOps<FrozenOp>())
    add(frozen.getValue());
}

void WeightLayout::add(ElementsAttr value) {
  constexpr size_t hashedBytes = 1024;
  if (!value || offsets.contains(value))
    return;
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value)) {
    ArrayRef<char> data = resource.getData();
    auto &candidates = byFirstBytes[StringRef(data.data(), data.size()).take_front(hashedBytes)];
    for (DenseResourceElementsAttr other : candidates)
      if (other.getData() == data) {
        offsets.try_emplace(value, getOffset(other));
        return;
      }
    candidates.push_back(resource);
  }
  int64_t offset = offsets[distinct.emplace_back(value)] =
      int64_t(llvm::alignTo(bytes, bufferAlignment));
  bytes = offset + value.getNumElements() * getElementBytes(value.getType());
}

StateLayout::StateLayout(ModuleOp module) {
  for (VariableOp variable : module.getOps<VariableOp>())
    variables.try_emplace(variable.getNameAttr(), variables.size());
  variables.try_emplace(StringAttr::get(module.getContext()), variables.size());
  module.walk([&](ReadOp read) {
    StringAttr name = read.getState().getName();
    if (read.getState().getRole() != Role::Setting || lists.contains(name))
      return;
    if (getRank(read) == 0 || name == lineOwnersName) {
      settings.try_emplace(name, settings.size());
      return;
    }
    lists[name] = int64_t(settings.size());
    for (VariableOp parameter : getParameters(module))
      settings.try_emplace(
          StringAttr::get(module.getContext(), name.getValue() + "." + parameter.getName()),
          settings.size());
  });
}

} // namespace dropforge
