#include "dropforge/Codegen/Layout.h"

#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"

namespace dropforge {

static StringRef getFirstBytes(DenseResourceElementsAttr resource) {
  constexpr size_t hashedBytes = 1024;
  return StringRef(resource.getData().data(), resource.getData().size()).take_front(hashedBytes);
}

void WeightLayout::add(ModuleOp module) {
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

int64_t WeightLayout::add(ElementsAttr value) {
  if (!value)
    return -1;
  if (std::optional<int64_t> offset = findOffset(value))
    return *offset & DF_REPACKED ? *offset : offsets[value] = *offset;
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value))
    byFirstBytes[getFirstBytes(resource)].push_back(resource);
  int64_t offset = offsets[distinct.emplace_back(value)] =
      int64_t(llvm::alignTo(bytes, bufferAlignment));
  bytes = offset + value.getNumElements() * getElementBytes(value.getType());
  return offset;
}

void WeightLayout::addRepacked(ElementsAttr value, DfRepack plan) {
  plan.to.offset = DF_REPACKED | repackedBytes;
  repackedBytes += int64_t(llvm::alignTo(plan.to.bytes, bufferAlignment));
  repacked[cast<DenseResourceElementsAttr>(value).getData().data()] = plan.to.offset;
  repacks.push_back(plan);
}

WeightLayout WeightLayout::withoutRepacks() const {
  WeightLayout stored = *this;
  stored.repacks.clear();
  stored.repacked.clear();
  stored.repackedBytes = 0;
  return stored;
}

int64_t WeightLayout::getOffset(Attribute value) const {
  return value ? findOffset(cast<ElementsAttr>(value)).value() : -1;
}

std::optional<int64_t> WeightLayout::findOffset(ElementsAttr value) const {
  if (auto found = offsets.find(value); found != offsets.end())
    return found->second;
  auto resource = dyn_cast<DenseResourceElementsAttr>(value);
  if (!resource)
    return std::nullopt;
  if (auto found = repacked.find(resource.getData().data()); found != repacked.end())
    return found->second;
  for (DenseResourceElementsAttr other : byFirstBytes.lookup(getFirstBytes(resource)))
    if (other.getData() == resource.getData())
      return offsets.at(other);
  return std::nullopt;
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
