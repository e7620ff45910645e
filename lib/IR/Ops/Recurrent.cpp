#include "dropforge/IR/Ops/Recurrent.h"

#include "dropforge/IR/RecurrentScan.h"
#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult RecurrentOp::verify() {
  if (getRank(getInput()) != 3 || getRank(getRecurrence()) != 3)
    return emitOpError("needs an input and a recurrence of 3 axes");
  Shape input = getShape(getInput());
  Dim directions = getShape(getRecurrence()).front(), hidden = getShape(getRecurrence()).back();
  Dim width = getGateCount(getCell()) * hidden;
  auto describe = [&](const Shape &shape) -> Type {
    return getTensorType(shape, getElementType(getInput()));
  };
  SmallVector<Type> operands = {describe(input), describe({directions, width, input[2]}),
                                describe({directions, width, hidden}),
                                describe({directions, 2 * width})},
                    results = {describe({input[0], input[1], directions * hidden})};
  for (SmallVector<Type> *types : {&operands, &results})
    types->append(getStateCount(getCell()), describe({directions, input[1], hidden}));
  if ((directions != 1 && directions != 2) || !llvm::equal(operands, getOperandTypes()) ||
      !llvm::equal(results, getResultTypes()))
    return emitOpError() << "needs one or two directions, and the type "
                         << FunctionType::get(getContext(), operands, results);
  return success();
}

static const RegisterOps<RecurrentOp> registration;

} // namespace dropforge

#include "dropforge/IR/Ops/RecurrentEnums.cpp.inc"
#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Recurrent.cpp.inc"
