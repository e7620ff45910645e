#include "codegen/Common/Kernels.h"

#include "dropforge/IR/Evaluate.h"

namespace dropforge {

Operation *findLeader(Block &body) {
  for (auto op : body.getOps<FusibleOpInterface>())
    if (op.getFusionPattern() == FusionPattern::Anchor ||
        op.getFusionPattern() == FusionPattern::Reduction ||
        isa<CumulateOp, ScatterOp, SortOp>(*op))
      return op;
  return nullptr;
}

SmallVector<Operation *> getLaunches(ModuleOp module) {
  SmallVector<Operation *> launches;
  module.walk([&](Operation *op) {
    if (isa<LaunchOp, CallOp>(op))
      launches.push_back(op);
  });
  return launches;
}

std::optional<std::string> getRunTimeCheck(Operation *op) {
  if (auto gather = dyn_cast<GatherOp>(op)) {
    Shape shape = getShape(gather.getInput());
    ArrayRef<Dim> sizes = ArrayRef(shape).slice(gather.getAxis(), gather.getIndices().size());
    return sizes.size() == 1 ? "index {} is outside an axis of size " + sizes[0].str()
                             : "index {} is outside axes of sizes " + toString(sizes);
  }
  if (auto binary = dyn_cast<BinaryOp>(op);
      binary && binary.getKind() == BinaryKind::Div && isInteger(binary.getType()))
    return "an integer is divided by {}";
  if (auto check = dyn_cast<CheckOp>(op))
    return check.getMessage().str();
  if (auto dropout = dyn_cast<DropoutOp>(op); dropout && !matchSplat(dropout.getRatio()))
    return "the ratio must be in [0, 1), but is {f}";
  return std::nullopt;
}

} // namespace dropforge
