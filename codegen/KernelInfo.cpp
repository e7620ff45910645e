#include "codegen/KernelInfo.h"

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

Shape countWork(Block &body) {
  Dim bytes = 0;
  for (Value tensor : llvm::concat<Value>(ValueRange(body.getArguments()),
                                          ValueRange(body.getTerminator()->getOperands()))) {
    // Of a table, only what is picked counts.
    if (Operation *reader = tensor.hasOneUse() ? *tensor.user_begin() : nullptr;
        isa_and_nonnull<GatherOp, SliceOp>(reader) && reader->getOperand(0) == tensor)
      tensor = reader->getResult(0);
    if (isGraphTensor(tensor.getType()))
      bytes = bytes + getByteSize(tensor);
  }
  Operation *leader = findLeader(body);
  auto countTerms = [](auto op) {
    return floorDiv(getShape(op.getInput()).back(), int64_t(op.getGroups())) *
           op.getWindow().getTapCount();
  };
  if (auto matmul = dyn_cast_or_null<MatMulOp>(leader))
    return {bytes, product(getShape(matmul)), getShape(matmul.getLhs()).back()};
  if (auto conv = dyn_cast_or_null<ConvOp>(leader))
    return {bytes, product(getShape(conv)), countTerms(conv)};
  if (auto gradient = dyn_cast_or_null<FilterGradientOp>(leader))
    return {bytes, product(getShape(gradient.getGradient())), countTerms(gradient)};
  if (auto tiled = dyn_cast_or_null<WinogradConvOp>(leader)) {
    Shape shape = getShape(tiled), filter = getShape(tiled.getFilter());
    for (int64_t axis : {1, 2})
      shape[axis] = ceilDiv(shape[axis], tiled.getBack().getType().getDimSize(0));
    return {bytes, product(shape), filter[0] * filter[2]};
  }
  return {bytes, 0, 0};
}

SmallVector<Operation *> getLaunches(ModuleOp module) {
  SmallVector<Operation *> launches;
  module.walk([&](Operation *op) {
    if (isa<LaunchOp, LibraryCallOp>(op))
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
    return "an integer division by zero";
  if (auto check = dyn_cast<CheckOp>(op))
    return check.getMessage().str();
  if (auto dropout = dyn_cast<DropoutOp>(op); dropout && !matchSplat(dropout.getRatio()))
    return "the ratio must be in [0, 1), but is {f}";
  return std::nullopt;
}

} // namespace dropforge
