#include "passes/Fusion/AttentionOperands.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Attention.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Random.h"
#include "dropforge/IR/Ops/Sources.h"

namespace dropforge {
namespace {

using Ops = SetVector<Operation *>;

bool isRearrangement(Operation *op) {
  return isa_and_nonnull<TransposeOp, ReshapeOp, RebindOp, SliceOp, StretchOp, BroadcastOp>(op);
}

/// Adds the views and the widening casts that lead to `heads`, as far back as each head's elements
/// stay contiguous. A kernel that read them across rows would load one lane at a time.
void addViews(Value heads, Ops &found) {
  SmallVector<Operation *> pending;
  int64_t axis = getRank(heads) - 1;
  for (Operation *op = heads.getDefiningOp();
       isRearrangement(op) || (isa_and_nonnull<CastOp>(op) && isHalf(op->getOperand(0).getType()));
       op = op->getOperand(0).getDefiningOp()) {
    int64_t last = getRank(op->getOperand(0)) - 1;
    if (auto transpose = dyn_cast<TransposeOp>(op))
      axis = transpose.getPermutation()[axis];
    else
      axis += last - (getRank(op->getResult(0)) - 1);
    if (axis < 0)
      return;
    pending.push_back(op);
    if (axis == last) {
      found.insert_range(pending);
      pending.clear();
    }
  }
}

bool isCheap(Operation *op) {
  if (auto unary = dyn_cast<UnaryOp>(op))
    return llvm::is_contained({UnaryKind::Not, UnaryKind::Neg, UnaryKind::Abs}, unary.getKind());
  if (auto binary = dyn_cast<BinaryOp>(op))
    return !llvm::is_contained({BinaryKind::Pow, BinaryKind::Rem}, binary.getKind());
  // A gather of floats is a table of relative positions, whose lookups cost more than reading them.
  if (isa<GatherOp>(op))
    return !isFloat(op->getResultTypes()[0]);
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return transpose.getPermutation().back() == getRank(transpose) - 1;
  return isRearrangement(op) || isa<CompareOp, SelectOp, CastOp, PadOp, ConcatOp, IotaOp>(op);
}

/// Adds the cheap ops that lead to `scores`, nearest first, down to tensors that are smaller.
void addFormula(Value scores, Ops &found, bool takesDropout = false) {
  // This bounds the size of the kernel's code.
  constexpr size_t maxOps = 48;
  auto countLongAxes = [](Value value) {
    return llvm::count_if(getShape(value), [](const Dim &size) { return size != 1; });
  };
  Ops formula;
  auto consider = [&](Value value) {
    Operation *op = value.getDefiningOp();
    if (op && isCheap(op) && formula.size() < maxOps)
      formula.insert(op);
    // The attention's own dropout is one of ones.
    if (auto dropout = dyn_cast_or_null<DropoutOp>(op);
        dropout && takesDropout && matchSplat(dropout.getInput()))
      found.insert(op);
  };
  consider(scores);
  for (size_t next = 0; next < formula.size(); ++next)
    for (Value operand : formula[next]->getOperands()) {
      // What varies along only one of the last two axes is small, and is computed once.
      Shape shape = getShape(operand);
      bool isSmall =
          countLongAxes(operand) < 2 || llvm::is_contained(ArrayRef(shape).take_back(2), 1);
      if (!isSmall || !isa<BroadcastOp>(formula[next]))
        consider(operand);
    }
  found.insert_range(formula);
}

} // namespace

Ops findRecomputedOperands(Operation *op) {
  Ops found;
  auto addMasks = [&](auto scoring) {
    for (Value scores : {Value(scoring.getMask()), Value(scoring.getBias())})
      if (scores)
        addFormula(scores, found);
  };
  TypeSwitch<Operation *>(op).Case<VisibleKeysOp>(addMasks).Case<AttentionOp, AttentionGradientOp>(
      [&](auto scoring) {
        addMasks(scoring);
        for (Value heads : {scoring.getQueries(), scoring.getKeys(), scoring.getValues()})
          addViews(heads, found);
        if (scoring.getFactors())
          addFormula(scoring.getFactors(), found, /*takesDropout=*/true);
      });
  // The gradient of the output needs no views, but is widened in the same way.
  if (auto gradient = dyn_cast<AttentionGradientOp>(op);
      gradient && gradient.getGradient().getDefiningOp<CastOp>())
    addViews(gradient.getGradient(), found);
  return found;
}

} // namespace dropforge
