#include "passes/Training/LossAnalysis.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Sources.h"

namespace dropforge {
namespace {

/// How a tensor's value for a whole batch follows from its values for the micro-batches. A tensor
/// that still has a batch axis is classified as its sum along that axis would be.
struct Form {
  enum Kind : uint8_t {
    Unknown,
    Invariant, ///< It is the same for each micro-batch.
    Sum,       ///< It is the total over the micro-batches.
    Mean,      ///< It is their average, each weighted by its number of terms.
  };

  Kind kind = Unknown;
  LossTerms terms = {}; ///< What a `Mean` divides by.
};

/// Whether `op` passes each element on with its value unchanged, apart from rounding.
bool preservesValues(Operation *op) {
  return isa<ReshapeOp, RebindOp, TransposeOp, CastOp, DetachOp>(op);
}

/// Whether `value` is filled with one number, of at most `limit`.
bool isConstant(Value value, double limit = INFINITY) {
  while (value.getDefiningOp() && isa<CastOp, BroadcastOp, ReshapeOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  std::optional<double> constant = matchSplat(value);
  return constant && *constant <= limit;
}

/// Finds the count `n` in a divisor such as `c * n`, `max(n, 1)` or `n + epsilon`. A constant
/// factor cancels in a micro-batch's share, and the other two only protect against a count of zero.
Value findCount(Value divisor) {
  Operation *op = divisor.getDefiningOp();
  if (op && (preservesValues(op) || isa<BroadcastOp>(op)))
    return findCount(op->getOperand(0));
  auto binary = dyn_cast_if_present<BinaryOp>(op);
  if (!binary)
    return divisor;
  constexpr double largestEpsilon = 1e-3;
  BinaryKind kind = binary.getKind();
  auto isOverlooked = [&](Value operand) {
    return (kind == BinaryKind::Mul && isConstant(operand)) ||
           (kind == BinaryKind::Max && isConstant(operand, 1)) ||
           (kind == BinaryKind::Add && isConstant(operand, largestEpsilon));
  };
  if (isOverlooked(binary.getRhs()))
    return findCount(binary.getLhs());
  return isOverlooked(binary.getLhs()) ? findCount(binary.getRhs()) : divisor;
}

/// Matches `constant / x`, and gives `x`. Returns null for anything else.
Value findInverted(Value value) {
  Operation *op = value.getDefiningOp();
  if (op && (preservesValues(op) || isa<BroadcastOp>(op)))
    return findInverted(op->getOperand(0));
  auto binary = dyn_cast_if_present<BinaryOp>(op);
  return binary && binary.getKind() == BinaryKind::Div && isConstant(binary.getLhs())
             ? binary.getRhs()
             : nullptr;
}

/// Gives each value of a block its `Form`.
class Classifier {
public:
  /// Operands come before their users, so one sweep gives every form.
  Classifier(const BatchAnalysis &batch, Block &body) : batch(batch) {
    for (Value input : body.getArguments())
      forms[input] = classify(input);
    for (Operation &op : body)
      for (Value result : op.getResults())
        forms[result] = classify(result);
  }

  Form get(Value value) const { return forms.lookup(value); }

private:
  Form classify(Value value) const {
    if (!batch[value].varies)
      return {Form::Invariant};
    if (batch.isPerExample(value))
      return {Form::Sum};
    Operation *op = value.getDefiningOp();
    if (!op)
      return {};
    if (isa<DimOp>(op)) // A size that varies counts examples, and counts add up.
      return {Form::Sum};
    if (auto reduce = dyn_cast<ReduceOp>(op))
      return classifyReduction(reduce);
    if (auto binary = dyn_cast<BinaryOp>(op))
      return classifyBinary(binary);
    auto unary = dyn_cast<UnaryOp>(op);
    bool isLinear = preservesValues(op) || (unary && unary.getKind() == UnaryKind::Neg) ||
                    (isa<BroadcastOp>(op) &&
                     batch.hasBatchAxis(op->getOperand(0)) == batch.hasBatchAxis(value));
    return isLinear ? get(op->getOperand(0)) : Form();
  }

  Form classifyReduction(ReduceOp op) const {
    Form input = get(op.getInput());
    Shape shape = getShape(op.getInput());
    bool spansBatch =
        llvm::any_of(op.getAxes(), [&](int64_t axis) { return batch.isBatch(shape[axis]); });
    if (batch.isFixed() && input.kind == Form::Mean) {
      // With a fixed batch of one, the earlier mean may have been over features. This sum could
      // then be the one over the examples, so the form is unknown.
      bool addsExamples = op.getKind() == ReduceKind::Sum && batch.getFixedSize() == 1;
      bool isLinear = op.getKind() == ReduceKind::Sum || op.getKind() == ReduceKind::Mean;
      return isLinear && !addsExamples ? input : Form();
    }
    if (op.getKind() == ReduceKind::Sum || (op.getKind() == ReduceKind::Mean && !spansBatch))
      return input;
    if (op.getKind() == ReduceKind::Mean && input.kind == Form::Sum)
      return {Form::Mean, {.tally = nullptr, .size = product(shape)}};
    return {};
  }

  Form classifyBinary(BinaryOp op) const {
    Value lhs = op.getLhs(), rhs = op.getRhs();
    switch (op.getKind()) {
    case BinaryKind::Add:
    case BinaryKind::Sub:
      return add(get(lhs), get(rhs));
    case BinaryKind::Div:
      return isFactor(rhs) ? scale(lhs, rhs) : divide(lhs, rhs);
    case BinaryKind::Mul:
      for (auto [term, other] : {std::pair(lhs, rhs), std::pair(rhs, lhs)}) {
        Value divisor = findInverted(other);
        Form form = isFactor(other) ? scale(term, other) : divisor ? divide(term, divisor) : Form();
        if (form.kind != Form::Unknown)
          return form;
      }
      return {};
    default:
      return {};
    }
  }

  /// Whether `value` can weight terms without combining examples.
  bool isFactor(Value value) const { return !batch[value].varies || batch.isPerExample(value); }

  /// The form of `term * factor` or `term / factor`.
  Form scale(Value term, Value factor) const {
    return batch[factor].varies && get(term).kind != Form::Mean ? Form() : get(term);
  }

  /// An invariant term, such as a penalty on the weights, can be added to a mean. Added to a sum,
  /// it would be counted once for each micro-batch.
  Form add(const Form &lhs, const Form &rhs) const {
    if (lhs.kind == Form::Invariant || rhs.kind == Form::Invariant) {
      const Form &other = lhs.kind == Form::Invariant ? rhs : lhs;
      return other.kind == Form::Mean ? other : Form();
    }
    return lhs.kind == rhs.kind && areProportional(lhs.terms, rhs.terms) ? lhs : Form();
  }

  /// A sum divided by a count is a mean. The count must not need the model, since `@weigh` computes
  /// it before the forward pass.
  Form divide(Value dividend, Value divisor) const {
    Value count = findCount(divisor);
    Form total = get(dividend), counted = get(count);
    if (getElementCount(count) != 1 || batch[count].needsModel || total.kind != counted.kind)
      return {};
    if (total.kind == Form::Sum)
      return {Form::Mean, {.tally = count}};
    // In a quotient of two means, what they divide by cancels.
    if (total.kind == Form::Mean && !counted.terms.tally &&
        areProportional(total.terms, counted.terms))
      return {Form::Mean, {.tally = count, .size = counted.terms.size}};
    return {};
  }

  /// Whether two means weight the micro-batches alike. Counts that follow from shapes alone do,
  /// since all are proportional to the number of examples.
  bool areProportional(const LossTerms &lhs, const LossTerms &rhs) const {
    auto followsShapes = [&](const LossTerms &terms) {
      return !terms.size.isDataDependent() && !batch[terms.tally].readsExamples;
    };
    return (followsShapes(lhs) && followsShapes(rhs)) ||
           (lhs.tally == rhs.tally && lhs.size == rhs.size);
  }

  const BatchAnalysis &batch;
  DenseMap<Value, Form> forms;
};

} // namespace

AnalyzedLoss analyzeLoss(const BatchAnalysis &batch, Value loss) {
  Block &body = *loss.getParentBlock();
  Form form = Classifier(batch, body).get(loss);
  if (form.kind == Form::Mean)
    return {LossReduction::Mean, form.terms};
  // With a fixed batch, a sum that is scaled by a constant may be a mean.
  if (form.kind == Form::Sum && batch.isFixed())
    return {LossReduction::Unknown, std::nullopt};
  return {form.kind == Form::Sum         ? LossReduction::Sum
          : form.kind == Form::Invariant ? LossReduction::Mean
                                         : LossReduction::Unknown,
          std::nullopt};
}

} // namespace dropforge
