#include "passes/NanGuard.h"

#include "dropforge/IR/Evaluate.h"

namespace dropforge {

SelectOp findNanGuard(Value weights) {
  // The pattern reads the weights three times: twice in the comparison, and once in the select.
  if (weights.getNumUses() != 3)
    return nullptr;
  for (auto select : llvm::map_range(weights.getUsers(), llvm::DynCastTo<SelectOp>))
    if (auto test = select ? select.getCondition().getDefiningOp<CompareOp>() : nullptr;
        test && test.getPredicate() == Predicate::Ne && test.getLhs() == weights &&
        test.getRhs() == weights && matchSplat(select.getOnTrue()) == 0)
      return select;
  return nullptr;
}

} // namespace dropforge
