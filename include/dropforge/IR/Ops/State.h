// What a module trains, and how its functions reach that state.

#ifndef DROPFORGE_IR_OPS_STATE_H
#define DROPFORGE_IR_OPS_STATE_H

#include "dropforge/IR/Dialect.h"
#include "dropforge/IR/Ops/StateEnums.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/State.h.inc"

namespace dropforge {

/// The module's `df.training`. Null in a module that does not train.
TrainingOp findTraining(ModuleOp module);
/// The function of that name, if the module trains and has one.
func::FuncOp findTrainingFunction(ModuleOp module, StringRef name);
/// The variables that the optimizer changes.
SmallVector<VariableOp> getParameters(ModuleOp module);

/// The runtime keeps the buffers of all parameters for a role in one block, where each starts on a
/// cache line. This is that block's type, `[lines, elements of a line]`. It is null if there is no
/// element, or if the parameters differ in their element types.
RankedTensorType getParameterBlockType(ModuleOp module);
/// The setting that holds, as an `i32`, the number of the parameter that owns each line of a block.
constexpr StringLiteral lineOwnersName = "line_owners";
/// The type of a setting that lists one `element` for each parameter. Each starts a `double`.
RankedTensorType getSettingListType(ModuleOp module, Type element);

/// The loss as users spell it.
inline StringRef getOptionName(Loss loss) {
  return loss == Loss::CrossEntropy ? "cross-entropy" : stringifyLoss(loss);
}

} // namespace dropforge

#endif
