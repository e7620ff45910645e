#include "lib/Onnx/Training/MaskDropout.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Random.h"

namespace dropforge {
namespace {

/// A random mask whose elements are 1 with probability `keep`, and otherwise 0.
struct Mask {
  Value value;
  double keep;
};

/// Matches a mask that is the only use of the uniform numbers `draws`.
std::optional<Mask> matchMask(Value draws) {
  if (auto less = getOnlyUser<CompareOp>(draws);
      less && llvm::is_contained({Predicate::Lt, Predicate::Le}, less.getPredicate())) {
    if (std::optional<double> keep = matchSplat(less.getRhs()))
      return Mask{less, *keep};
    if (std::optional<double> ratio = matchSplat(less.getLhs()))
      return Mask{less, 1 - *ratio};
  }
  // Older code writes `floor(random + keep)`.
  if (auto sum = getOnlyUser<BinaryOp>(draws); sum && sum.getKind() == BinaryKind::Add)
    if (auto floor = getOnlyUser<UnaryOp>(sum); floor && floor.getKind() == UnaryKind::Floor)
      if (std::optional<double> keep =
              matchSplat(sum.getLhs() == draws ? sum.getRhs() : sum.getLhs()))
        return Mask{floor, *keep};
  return std::nullopt;
}

/// Returns `x` if `value` is `x / keep` or `x * (1 / keep)`, and otherwise null.
Value matchRescaled(Value value, double keep) {
  auto op = value ? value.getDefiningOp<BinaryOp>() : nullptr;
  if (!op)
    return nullptr;
  double tolerance = isHalf(value.getType()) ? 1e-2 : 1e-6;
  auto isConstant = [&](Value operand, double expected) {
    return std::abs(matchSplat(operand).value_or(0) / expected - 1) < tolerance;
  };
  if (op.getKind() == BinaryKind::Div)
    return isConstant(op.getRhs(), keep) ? op.getLhs() : nullptr;
  if (op.getKind() != BinaryKind::Mul)
    return nullptr;
  return isConstant(op.getRhs(), 1 / keep)   ? op.getLhs()
         : isConstant(op.getLhs(), 1 / keep) ? op.getRhs()
                                             : nullptr;
}

/// One dropout: the value that it replaces, and the operand that holds its input.
struct Application {
  Value result;
  OpOperand *input;
};

/// Collects the places where `mask` multiplies a tensor. The division by `keep` may apply to the
/// mask, the input or the result, and `isRescaled` says that `mask` already includes it. Returns
/// false if the mask has any other use, since `df.dropout` draws a different mask than that use
/// would see.
bool findApplications(Value mask, double keep, bool isRescaled, SmallVector<Application> &found) {
  for (OpOperand &use : mask.getUses()) {
    Operation *user = use.getOwner();
    if (user->getNumResults() != 1)
      return false;
    Value result = user->getResult(0);
    bool rescales = !isRescaled && matchRescaled(result, keep) == mask;
    if (rescales || isa<BroadcastOp, RebindOp>(user) ||
        (isa<CastOp>(user) && (!isRescaled || isFloat(result.getType())))) {
      if (!findApplications(result, keep, isRescaled || rescales, found))
        return false;
      continue;
    }

    auto multiply = dyn_cast<BinaryOp>(user);
    if (!multiply || multiply.getKind() != BinaryKind::Mul || !isFloat(result.getType()) ||
        multiply.getLhs() == multiply.getRhs())
      return false;
    OpOperand *input = &multiply->getOpOperand(1 - use.getOperandNumber());
    if (isRescaled) {
      found.push_back({result, input});
    } else if (Value plain = matchRescaled(input->get(), keep)) {
      Operation *rescaling = input->get().getDefiningOp();
      found.push_back({result, &rescaling->getOpOperand(rescaling->getOperand(0) != plain)});
    } else if (auto after = getOnlyUser<BinaryOp>(result);
               after && matchRescaled(after, keep) == result) {
      found.push_back({after, input});
    } else {
      return false;
    }
  }
  return true;
}

void recognize(RandomOp random, ImportState &state, MaskDropoutCallback onFound) {
  std::optional<Mask> mask = matchMask(random);
  SmallVector<Application> applications;
  if (!mask || !(mask->keep <= 1 && float(1 - mask->keep) < 1) ||
      !findApplications(mask->value, mask->keep, /*isRescaled=*/false, applications))
    return;
  for (auto [result, input] : applications) {
    Shape shape = getShape(result), maskShape = getShape(random);
    maskShape.insert(maskShape.begin(), shape.size() - maskShape.size(), 1);
    auto axes = llvm::filter_to_vector(llvm::seq(getRank(result)), [&](int64_t axis) {
      return maskShape[axis] == 1 && shape[axis] != 1;
    });

    OpBuilder builder(result.getDefiningOp());
    GraphBuilder graph(builder, result.getLoc());
    Value ratio =
        graph.scalar(1 - mask->keep, getElementType(random).isF64() ? builder.getF64Type()
                                                                    : Type(builder.getF32Type()));
    auto dropout = DropoutOp::create(builder, graph.location, input->get(), ratio, random.getKey(),
                                     random.getSite(), random.getIterationsAttr(), random.getSeed(),
                                     state.getDropoutMode(/*isOnInFile=*/true), axes);
    onFound(result.getDefiningOp(), *input);
    result.replaceAllUsesWith(dropout.getOutput());
    state.noteIfLeftOn(dropout);
  }
}

} // namespace

void recognizeMaskDropouts(ImportState &state, MaskDropoutCallback onFound) {
  state.body.walk([&](RandomOp random) { recognize(random, state, onFound); });
  eraseDeadOps(state.body);
}

} // namespace dropforge
