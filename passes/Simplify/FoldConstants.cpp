#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/Passes/Passes.h"
#include "passes/Simplify/ConstantFolder.h"
#include "llvm/ADT/TypeSwitch.h"

namespace dropforge {

#define GEN_PASS_DEF_FOLDCONSTANTS
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Empty unless it is a constant.
SmallVector<int64_t> listDistinct(Value integers) {
  std::optional<HostTensor> constant = matchConstant(integers);
  return constant && constant->getElementCount() > 0 ? constant->compact().toIntegers()
                                                     : SmallVector<int64_t>();
}

std::optional<std::string> findFault(GatherOp op) {
  Shape shape = getShape(op.getInput());
  for (auto [index, size] : llvm::zip(op.getIndices(), llvm::drop_begin(shape, op.getAxis())))
    if (SmallVector<int64_t> values = listDistinct(index); !values.empty())
      for (auto [lowest, highest] = std::ranges::minmax(values); int64_t value : {lowest, highest})
        if (isKnownLessOrEqual(size, value < 0 ? ~value : value))
          return formatv("index {0} is outside an axis of size {1}", value, size.str());
  return std::nullopt;
}

std::optional<std::string> findFault(BinaryOp op) {
  if (op.getKind() == BinaryKind::Div && isInteger(op.getType()) &&
      llvm::is_contained(listDistinct(op.getRhs()), 0))
    return "an integer division by zero";
  return std::nullopt;
}

std::optional<std::string> findFault(CheckOp op) {
  std::optional<HostTensor> input = matchConstant(op.getInput()),
                            holds = matchConstant(op.getCondition());
  if (!input || !holds || isFloat(op.getType()) ||
      !llvm::is_contained(listDistinct(op.getCondition()), 0))
    return std::nullopt;
  SmallVector<int64_t> flags = holds->toIntegers();
  int64_t value = input->toIntegers()[llvm::find(flags, 0) - flags.begin()];
  std::string message = op.getMessage().str();
  if (size_t place = message.rfind("{}"); place != std::string::npos)
    message.replace(place, 2, std::to_string(value));
  return message;
}

struct FoldConstants : impl::FoldConstantsBase<FoldConstants> {
  void runOnOperation() override {
    foldConstants(getOperation(), FoldPacks::No);
    // What is in a branch or a loop may never run.
    if (getOperation().isPrivate())
      return;
    for (Operation &op : getOperation().getOps())
      if (auto fault =
              TypeSwitch<Operation *, std::optional<std::string>>(&op)
                  .Case<GatherOp, BinaryOp, CheckOp>([](auto own) { return findFault(own); })
                  .Default(std::nullopt)) {
        emitError(op.getLoc(), *fault);
        return signalPassFailure();
      }
  }
};

} // namespace
} // namespace dropforge
