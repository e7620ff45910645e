// Folds constants, and refuses a model whose constants would make every run fail an element check.

#include "dropforge/IR/ElementChecks.h"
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

/// The distinct elements of a constant tensor of integers. Empty if it is not constant.
SmallVector<int64_t> listDistinct(Value integers) {
  std::optional<HostTensor> constant = matchConstant(integers);
  return constant && constant->getElementCount() > 0 ? constant->compact().toIntegers()
                                                     : SmallVector<int64_t>();
}

/// A constant index that is outside its axis, if there is one.
std::optional<int64_t> findBadElement(GatherOp op) {
  Shape shape = getShape(op.getInput());
  for (auto [index, size] : llvm::zip(op.getIndices(), llvm::drop_begin(shape, op.getAxis())))
    if (SmallVector<int64_t> values = listDistinct(index); !values.empty())
      for (auto [lowest, highest] = std::ranges::minmax(values); int64_t value : {lowest, highest})
        // A negative index counts from the end, so -1 is in range wherever 0 is.
        if (isKnownLessOrEqual(size, value < 0 ? ~value : value))
          return value;
  return std::nullopt;
}

/// The zero in a constant divisor of integers, if there is one.
std::optional<int64_t> findBadElement(BinaryOp op) {
  if (op.getKind() == BinaryKind::Div && isInteger(op.getType()) &&
      llvm::is_contained(listDistinct(op.getRhs()), 0))
    return 0;
  return std::nullopt;
}

/// The first constant integer whose constant condition is false, if there is one.
std::optional<int64_t> findBadElement(CheckOp op) {
  std::optional<HostTensor> input = matchConstant(op.getInput()),
                            holds = matchConstant(op.getCondition());
  if (!input || !holds || isFloat(op.getType()) ||
      !llvm::is_contained(listDistinct(op.getCondition()), 0))
    return std::nullopt;
  SmallVector<int64_t> flags = holds->toIntegers();
  return input->toIntegers()[llvm::find(flags, 0) - flags.begin()];
}

/// If constants make the element check of `op` fail in every run, emits that run's error now.
LogicalResult checkElements(Operation *op) {
  auto element =
      TypeSwitch<Operation *, std::optional<int64_t>>(op)
          .Case<GatherOp, BinaryOp, CheckOp>([](auto checked) { return findBadElement(checked); })
          .Default(std::nullopt);
  if (!element)
    return success();
  std::string message = *getElementCheck(op);
  if (size_t place = message.rfind("{}"); place != std::string::npos)
    message.replace(place, 2, std::to_string(*element));
  return emitError(op->getLoc(), message);
}

struct FoldConstants : impl::FoldConstantsBase<FoldConstants> {
  using Base::Base;

  void runOnOperation() override {
    numFolded += foldConstants(getOperation(), {.explain = explain});
    // The body of a branch or a loop may never run, whether it is a region or a private function.
    // Nor need a variant.
    if (getOperation().isPrivate() || isInVariant(getOperation()))
      return;
    for (Operation &op : getOperation().getOps())
      if (failed(checkElements(&op)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace dropforge
