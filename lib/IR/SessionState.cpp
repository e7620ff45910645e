#include "dropforge/IR/SessionState.h"

namespace dropforge {

AppendOp SessionState::getAppend() const {
  auto append = next->get().getDefiningOp<AppendOp>();
  return append && getViewedValue(append.getPast()) == past ? append : nullptr;
}

SmallVector<SessionState> getSessionStates(func::FuncOp function) {
  SmallVector<SessionState> states;
  if (function.isExternal())
    return states;
  for (BlockArgument argument : function.getArguments()) {
    unsigned position = argument.getArgNumber();
    auto initial = function.getArgAttrOfType<DimsAttr>(position, stateAttrName);
    auto axis = function.getArgAttrOfType<mlir::IntegerAttr>(position, growsAttrName);
    if (initial)
      states.push_back({argument, nullptr, Shape(initial.getDims()),
                        axis ? std::optional(axis.getInt()) : std::nullopt});
  }
  MutableArrayRef<OpOperand> results = function.front().getTerminator()->getOpOperands();
  for (auto [state, result] : llvm::zip_equal(states, results.take_back(states.size())))
    state.next = &result;
  return states;
}

std::optional<SizeSource> findSizeSource(const Dim &size, ArrayRef<Type> types) {
  int64_t factor = size.isStatic() ? 0 : size.getTerms().front().coefficient;
  for (auto [argument, type] : llvm::enumerate(types))
    for (auto [axis, own] : llvm::enumerate(getShape(type)))
      if (factor > 0 && own * factor == size)
        return SizeSource{int64_t(argument), int64_t(axis), factor};
  return std::nullopt;
}

SmallVector<OpOperand *> getWrittenOutputs(func::FuncOp function) {
  auto outputs =
      llvm::to_vector(llvm::make_pointer_range(function.front().getTerminator()->getOpOperands()));
  for (const SessionState &state : getSessionStates(function))
    if (AppendOp append = state.getAppend())
      outputs[state.next->getOperandNumber()] = &append.getRowsMutable();
  return outputs;
}

} // namespace dropforge
