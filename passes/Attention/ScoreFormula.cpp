#include "passes/Attention/ScoreFormula.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Random.h"
#include "passes/Attention/Repetition.h"

namespace dropforge {

static bool isHalfOrFloat32(Value value) { return widenHalf(getElementType(value)).isF32(); }

/// The factor that multiplying or dividing by `operand` is, if that is a finite constant but 0.
static std::optional<double> matchFactor(Value operand, bool divides) {
  std::optional<double> constant = matchSplat(operand);
  if (!constant || !std::isnormal(float(*constant)))
    return std::nullopt;
  return divides ? 1 / *constant : *constant;
}

Value peelScale(GraphBuilder &graph, Value value, double &scale) {
  Operation *op = value.getDefiningOp();
  if (isa_and_nonnull<TransposeOp, ReshapeOp, RebindOp>(op)) {
    Value input = peelScale(graph, op->getOperand(0), scale);
    if (input == op->getOperand(0))
      return value;
    Operation *copy = graph.builder.clone(*op);
    copy->setOperand(0, input);
    return copy->getResult(0);
  }
  auto binary = dyn_cast_or_null<BinaryOp>(op);
  bool divides = binary && binary.getKind() == BinaryKind::Div;
  if (!divides && !(binary && binary.getKind() == BinaryKind::Mul))
    return value;
  for (int side = divides; side < 2; ++side)
    if (std::optional<double> factor = matchFactor(op->getOperand(side), divides)) {
      scale *= *factor;
      return op->getOperand(1 - side);
    }
  return value;
}

Value giveBatchAxes(GraphBuilder &graph, Value rhs, MatMulOp matmul) {
  Shape shape(ArrayRef(getShape(matmul)).drop_back(2));
  llvm::append_range(shape, ArrayRef(getShape(rhs)).take_back(2));
  return graph.broadcast(rhs, shape);
}

ScoreFormula::ScoreFormula(GraphBuilder &graph, MatMulOp products) : graph(graph) {
  queries = toFloat32(peelScale(graph, products.getLhs(), scale));
  transposedKeys =
      giveBatchAxes(graph, toFloat32(peelScale(graph, products.getRhs(), scale)), products);
}

bool ScoreFormula::absorb(const ScorePath::Step &step) {
  Operation *op = step.op;
  if (!isHalfOrFloat32(op->getResult(0)))
    return false;
  if (isa<CastOp>(op))
    return true;
  if (isa<SoftmaxOp>(op))
    return isAfterSoftmax = true;
  if (hasSinkColumn) {
    auto slice = dyn_cast<SliceOp>(op);
    Shape shape = getShape(step.getInput());
    shape.back() = shape.back() - 1;
    hasSinkColumn = false;
    return slice && isAfterSoftmax && getShape(slice) == shape &&
           llvm::all_of(slice.getStart().getDims(), [](const Dim &start) { return start == 0; }) &&
           llvm::all_of(slice.getStep(), [](int64_t stride) { return stride == 1; });
  }
  if (isa<ReshapeOp, RebindOp, StretchOp, BroadcastOp>(op))
    return absorbView(op);
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return absorbTranspose(transpose);
  if (isAfterSoftmax) {
    auto select = dyn_cast<SelectOp>(op);
    // Only the guard against NaN reads the weights more than once.
    if (select && !step.getInput().hasOneUse())
      return nanToZero = !factors;
    if (select)
      return absorbSecondMask(select, step.operand);
    return isa<DropoutOp>(op) && step.operand == 0 && absorbDropout(cast<DropoutOp>(op));
  }
  return TypeSwitch<Operation *, bool>(op)
      .Case([&](BinaryOp binary) { return absorbBinary(binary, step); })
      .Case([&](SelectOp select) { return absorbSelect(select, step.operand); })
      .Case([&](ConcatOp concat) { return absorbSinks(concat, step.operand); })
      .Case([&](UnaryOp unary) {
        // The factors that follow become the cap.
        bool isCap = unary.getKind() == UnaryKind::Tanh && softcap == 0 && !bias;
        softcap = 1;
        return isCap;
      })
      .Default(false);
}

bool ScoreFormula::absorbView(Operation *op) {
  Shape from = getShape(op->getOperand(0)), to = getShape(op->getResult(0));
  // A view must keep each row of scores a row.
  if (to.size() < 2 ||
      (isa<ReshapeOp, BroadcastOp>(op) && ArrayRef(from).take_back(2) != ArrayRef(to).take_back(2)))
    return false;
  // A stretch of the keys or the queries, or a rebind, applies to the axis that each operand has.
  auto apply = [&](Value &operand, std::optional<size_t> keptAxis = std::nullopt) {
    if (!operand)
      return;
    Shape shape = to;
    if (keptAxis)
      shape.end()[-int64_t(*keptAxis)] = getShape(operand).end()[-int64_t(*keptAxis)];
    operand = isa<ReshapeOp>(op)   ? graph.reshape(operand, shape)
              : isa<RebindOp>(op)  ? graph.rebind(operand, shape)
              : isa<StretchOp>(op) ? graph.stretch(operand, shape)
                                   : graph.broadcast(operand, shape);
  };
  // After the softmax, repeating a key would repeat its weight and not share it.
  if (isAfterSoftmax && isa<StretchOp>(op) && from.back() != to.back())
    return false;
  apply(queries, 1);
  apply(transposedKeys, 2);
  apply(sinks, 1);
  for (Value *operand : {&mask, &bias, &factors})
    apply(*operand);
  return true;
}

bool ScoreFormula::absorbTranspose(TransposeOp op) {
  ArrayRef<int64_t> permutation = op.getPermutation();
  int64_t last = getRank(op) - 1;
  bool swaps = permutation[last] == last - 1 && permutation[last - 1] == last;
  if (swaps ? isAfterSoftmax : permutation[last] != last || permutation[last - 1] != last - 1)
    return false;
  for (Value *operand : {&queries, &transposedKeys, &sinks, &mask, &bias, &factors})
    if (*operand)
      *operand = graph.transpose(*operand, permutation);
  // A softmax down the columns of `keys * transpose(queries)` starts with such a swap.
  if (swaps)
    std::swap(queries, transposedKeys);
  return true;
}

bool ScoreFormula::absorbBinary(BinaryOp op, const ScorePath::Step &step) {
  Value other = toFloat32(step.getOther());
  switch (op.getKind()) {
  case BinaryKind::Add:
    addBias(other);
    return true;
  case BinaryKind::Sub:
    addBias(graph.neg(other));
    return step.operand == 0;
  case BinaryKind::Mul:
  case BinaryKind::Div: {
    bool divides = op.getKind() == BinaryKind::Div;
    return (!divides || step.operand == 0) && absorbFactor(step.getOther(), divides);
  }
  case BinaryKind::Max: {
    // Some models raise minus infinity to the lowest float, beside which any score vanishes.
    constexpr double vanishing = -1e30;
    if (!bias || matchSplat(step.getOther()).value_or(0) > vanishing)
      return false;
    // A score that is raised has no gradient.
    Value keeps = graph.compare(Predicate::Le, other, bias);
    mask = mask ? graph.both(mask, keeps) : keeps;
    bias = graph.max(bias, other);
    return true;
  }
  default:
    return false;
  }
}

bool ScoreFormula::absorbFactor(Value factor, bool divides) {
  BinaryKind kind = divides ? BinaryKind::Div : BinaryKind::Mul;
  if (std::optional<double> constant = matchFactor(factor, divides)) {
    scale *= *constant;
    softcap *= *constant;
  } else {
    // A factor that is the same for all keys, such as a learnt temperature, scales the queries.
    Value perQuery = removeRepeats(graph, toFloat32(factor));
    if (softcap != 0 || getShape(perQuery).back() != 1)
      return false;
    queries = graph.binary(kind, queries, perQuery);
  }
  if (bias)
    bias = graph.binary(kind, bias, toFloat32(factor));
  return true;
}

bool ScoreFormula::absorbSelect(SelectOp op, unsigned operand) {
  if (operand == 0)
    return false;
  Value keeps = operand == 1 ? op.getCondition() : graph.unary(UnaryKind::Not, op.getCondition());
  Value fill = toFloat32(op->getOperand(3 - operand));
  bias = graph.select(keeps, bias ? bias : graph.splat(0, fill), fill);
  mask = mask ? graph.both(mask, keeps) : keeps;
  lastMasking = {op, operand};
  return true;
}

bool ScoreFormula::absorbSecondMask(SelectOp op, unsigned operand) {
  if (!lastMasking.op || lastMasking.op->getOperand(0) != op.getCondition() ||
      lastMasking.operand != operand || matchSplat(op->getOperand(3 - operand)) != 0)
    return false;
  emptyToZero = true;
  // After a fill of minus infinity, the hidden keys of any other row have no weight already.
  if (matchSplat(lastMasking.op->getOperand(3 - operand)) == -HUGE_VAL)
    return true;
  Value keeps = operand == 1 ? op.getCondition() : graph.unary(UnaryKind::Not, op.getCondition());
  factors = graph.keepWhere(keeps, factors ? factors : graph.splat(1, bias));
  return true;
}

bool ScoreFormula::absorbSinks(ConcatOp op, unsigned operand) {
  if (operand != 0 || op.getInputs().size() != 2 || int64_t(op.getAxis()) != getRank(op) - 1)
    return false;
  sinks = toFloat32(op.getInputs()[1]);
  hasSinkColumn = true;
  return getShape(sinks).back() == 1;
}

bool ScoreFormula::absorbDropout(DropoutOp op) {
  if (!op.getMask().use_empty())
    return false;
  // The same dropout of ones gives the factor of each weight, with the same mask.
  Value ones = graph.filled(1, getShape(op.getInput()), graph.builder.getF32Type());
  auto copy = cast<DropoutOp>(graph.builder.clone(*op));
  copy.getInputMutable().assign(ones);
  copy->getResult(0).setType(ones.getType());
  factors = factors ? graph.mul(factors, copy.getOutput()) : copy.getOutput();
  return true;
}

} // namespace dropforge
