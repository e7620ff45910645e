#include "passes/CUDA/Epilogue.h"

#include "dropforge/IR/Buffers.h"
#include "dropforge/IR/Ops/Layout.h"

namespace dropforge {

/// The vector that `term` repeats for each row, or null.
static Value matchBias(Value term) {
  Dim columns = getShape(term).back();
  Value bias = term.getDefiningOp<BroadcastOp>() ? term.getDefiningOp()->getOperand(0) : term;
  bool isVector =
      getRank(bias) > 0 && getShape(bias).back() == columns && getElementCount(bias) == columns;
  return isVector ? bias : nullptr;
}

/// Whether `value` goes to memory anyway. Otherwise, a call that read it would need a kernel to
/// compute it, and that kernel can just as well add it.
static bool isStored(Value value) {
  for (;; value = value.getDefiningOp()->getOperand(0)) {
    auto op = value.getDefiningOp<FusibleOpInterface>();
    if (!op)
      return true;
    FusionPattern pattern = op.getFusionPattern();
    if (pattern == FusionPattern::Broadcast)
      return false;
    if (!value.hasOneUse() ||
        (pattern != FusionPattern::Elementwise && pattern != FusionPattern::Injective))
      return true;
    if (!isView(op))
      return false;
  }
}

CallEpilogue::CallEpilogue(Value product, Support support) : result(product) {
  // An op in a loop's body runs once for each iteration, and the product before the loop must not.
  auto findReader = [&]() -> Operation * {
    Operation *reader = result.hasOneUse() ? *result.user_begin() : nullptr;
    return reader && reader->getBlock() == product.getParentBlock() ? reader : nullptr;
  };
  while (auto sum = dyn_cast_or_null<BinaryOp>(findReader())) {
    if (sum.getKind() != BinaryKind::Add)
      break;
    Value term = sum.getLhs() == result ? sum.getRhs() : sum.getLhs();
    if (Value vector = matchBias(term); vector && support.hasBias && !bias)
      bias = vector;
    else if (support.hasResidual && !residual && isStored(term))
      residual = term;
    else
      break;
    result = sum;
  }
  if (auto unary = dyn_cast_or_null<UnaryOp>(findReader());
      unary && unary.getKind() == support.activation) {
    hasActivation = true;
    result = unary;
  }
}

} // namespace dropforge
