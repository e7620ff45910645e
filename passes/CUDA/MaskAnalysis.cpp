#include "passes/CUDA/MaskAnalysis.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Sources.h"
#include "mlir/Dialect/Traits.h"
#include "passes/CUDA/StridedView.h"
#include "llvm/ADT/TypeSwitch.h"

namespace dropforge {
namespace {

/// A mask's formula is short. The analyses give up after visiting this many ops.
constexpr int maxSteps = 512;

//===----------------------------------------------------------------------===//
// Causal masks
//===----------------------------------------------------------------------===//

/// Evaluates a formula for all the scores on one side of the diagonal at once. The row and the
/// column are symbols that differ by a third, so the algebra of sizes decides each comparison.
class TriangleEvaluator {
public:
  /// The lower triangle includes the diagonal.
  explicit TriangleEvaluator(bool isUpper) : isUpper(isUpper) {
    // No size in a model has such a name.
    Dim lesser = Dim::symbol("\nlesser"), greater = lesser + Dim::symbol("\ndistance");
    row = isUpper ? lesser : greater;
    column = isUpper ? greater + 1 : lesser;
  }

  /// The one number that a `[batch, heads, queries, keys]` tensor has in this triangle, if any.
  std::optional<double> evaluate(Value scores) {
    Shape shape = getShape(scores);
    return evaluateFloat(scores, {shape[0] == 1 ? 0 : Dim::index("batch", shape[0]),
                                  shape[1] == 1 ? 0 : Dim::index("head", shape[1]), row, column});
  }

private:
  /// Also takes an integer or a boolean tensor, whose element must then be a constant.
  std::optional<double> evaluateFloat(Value value, ArrayRef<Dim> index) {
    if (!isFloat(value.getType())) {
      std::optional<Dim> integer = evaluateInteger(value, index);
      return integer && integer->isStatic() ? std::optional<double>(integer->getConstantTerm())
                                            : std::nullopt;
    }
    Operation *op = value.getDefiningOp();
    if (!op || ++steps > maxSteps)
      return std::nullopt;
    if (std::optional<double> constant = readConstant(value, index))
      return constant;
    if (auto source = findSource(op, index))
      return evaluateFloat(source->first, source->second);
    if (!isa<CastOp, UnaryOp, BinaryOp>(op))
      return std::nullopt;
    std::optional<double> lhs = evaluateFloat(op->getOperand(0), index);
    if (!lhs || isa<CastOp>(op))
      return lhs;
    if (auto unary = dyn_cast<UnaryOp>(op))
      return unary.getKind() == UnaryKind::Neg ? std::optional(-*lhs) : std::nullopt;
    std::optional<double> rhs = evaluateFloat(op->getOperand(1), index);
    return rhs ? apply(cast<BinaryOp>(op).getKind(), *lhs, *rhs) : std::nullopt;
  }

  /// A boolean is 0 or 1. Integers of under 32 bits might wrap, and so are unknown.
  std::optional<Dim> evaluateInteger(Value value, ArrayRef<Dim> index) {
    Operation *op = value.getDefiningOp();
    Type type = getElementType(value);
    if (!op || ++steps > maxSteps)
      return std::nullopt;
    if (std::optional<double> constant = readConstant(value, index))
      return std::abs(*constant) < 0x1p31 ? std::optional<Dim>(int64_t(*constant)) : std::nullopt;
    if (!isBool(type) && (isUnsigned(type) || type.getIntOrFloatBitWidth() < 32))
      return std::nullopt;
    if (auto source = findSource(op, index))
      return evaluateInteger(source->first, source->second);
    using Result = std::optional<Dim>;
    return TypeSwitch<Operation *, Result>(op)
        .Case([&](IotaOp iota) { return index[iota.getAxis()]; })
        .Case([&](DimOp sizes) {
          return getElementCount(sizes) == 1 ? Result(sizes.getDims().getDims()[0]) : std::nullopt;
        })
        .Case([&](CompareOp compare) { return evaluateComparison(compare, index); })
        .Case([&](CastOp cast) -> Result {
          if (!isBool(type) && !isFloat(cast.getInput().getType()))
            return evaluateInteger(cast.getInput(), index);
          std::optional<double> input = evaluateFloat(cast.getInput(), index);
          return input && isBool(type) ? Result(*input != 0) : std::nullopt;
        })
        .Case([&](UnaryOp unary) -> Result {
          Result input = evaluateInteger(unary.getInput(), index);
          bool inverts = isBool(type) && unary.getKind() == UnaryKind::Not;
          return input && inverts ? Result(1 - *input) : std::nullopt;
        })
        .Case([&](BinaryOp binary) -> Result {
          Result lhs = evaluateInteger(binary.getLhs(), index),
                 rhs = evaluateInteger(binary.getRhs(), index);
          BinaryKind kind = binary.getKind();
          if (isBool(type) && (kind == BinaryKind::And || kind == BinaryKind::Or))
            kind = kind == BinaryKind::And ? BinaryKind::Min : BinaryKind::Max;
          return lhs && rhs ? apply(kind, *lhs, *rhs) : std::nullopt;
        })
        .Default(std::nullopt);
  }

  std::optional<Dim> evaluateComparison(CompareOp op, ArrayRef<Dim> index) {
    bool isLess = false, isGreater = false, isAtMost = false, isAtLeast = false;
    if (isFloat(op.getLhs().getType())) {
      std::optional<double> lhs = evaluateFloat(op.getLhs(), index),
                            rhs = evaluateFloat(op.getRhs(), index);
      if (!lhs || !rhs)
        return std::nullopt;
      isLess = *lhs<*rhs, isGreater = *lhs> * rhs;
      isAtMost = *lhs <= *rhs, isAtLeast = *lhs >= *rhs;
    } else {
      std::optional<Dim> lhs = evaluateInteger(op.getLhs(), index),
                         rhs = evaluateInteger(op.getRhs(), index);
      if (!lhs || !rhs)
        return std::nullopt;
      isLess = isKnownLess(*lhs, *rhs), isGreater = isKnownLess(*rhs, *lhs);
      isAtMost = isKnownLessOrEqual(*lhs, *rhs), isAtLeast = isKnownLessOrEqual(*rhs, *lhs);
    }
    auto decide = [](bool holds, bool fails) {
      return holds || fails ? std::optional<Dim>(holds) : std::nullopt;
    };
    switch (op.getPredicate()) {
    case Predicate::Lt:
      return decide(isLess, isAtLeast);
    case Predicate::Le:
      return decide(isAtMost, isGreater);
    case Predicate::Eq:
      return decide(isAtMost && isAtLeast, isLess || isGreater);
    case Predicate::Ne:
      return decide(isLess || isGreater, isAtMost && isAtLeast);
    }
    llvm_unreachable("unknown predicate");
  }

  template <typename Number>
  static std::optional<Number> apply(BinaryKind kind, const Number &lhs, const Number &rhs) {
    using std::min, std::max;
    switch (kind) {
    case BinaryKind::Add:
      return lhs + rhs;
    case BinaryKind::Sub:
      return lhs - rhs;
    case BinaryKind::Mul:
      return lhs * rhs;
    case BinaryKind::Min:
      return min(lhs, rhs);
    case BinaryKind::Max:
      return max(lhs, rhs);
    default:
      return std::nullopt;
    }
  }

  /// The operand and the index of the element that `op` only passes on.
  std::optional<std::pair<Value, Shape>> findSource(Operation *op, ArrayRef<Dim> index) {
    if (auto select = dyn_cast<SelectOp>(op)) {
      std::optional<double> condition = evaluateFloat(select.getCondition(), index);
      if (!condition)
        return std::nullopt;
      return {{*condition != 0 ? select.getOnTrue() : select.getOnFalse(), Shape(index)}};
    }
    std::optional<Shape> source = findSourceIndex(op, index);
    return source ? std::optional(std::pair(op->getOperand(0), *source)) : std::nullopt;
  }

  /// The number that fills a constant, or else this triangle of its matrices.
  std::optional<double> readConstant(Value value, ArrayRef<Dim> index) const {
    if (std::optional<double> splat = matchSplat(value))
      return splat;
    if (!value.getDefiningOp<ConstantOp>() || index.size() < 2 ||
        index.take_back(2) != ArrayRef<Dim>{row, column})
      return std::nullopt;
    std::optional<HostTensor> tensor = matchConstant(value);
    int64_t rows = tensor->getShape().end()[-2], columns = tensor->getShape().back();
    std::optional<double> found;
    for (auto [position, element] : llvm::enumerate(tensor->toFloats())) {
      if ((int64_t(position) % columns > int64_t(position) / columns % rows) != isUpper)
        continue;
      if (found && *found != element)
        return std::nullopt;
      found = element;
    }
    return found;
  }

  bool isUpper;
  Dim row, column;
  int steps = 0;
};

//===----------------------------------------------------------------------===//
// Masks that the bias absorbs
//===----------------------------------------------------------------------===//

/// A boolean tensor without the ops that only move or negate it.
struct Literal {
  explicit Literal(Value value) : source(getRearrangedValue(value)) {
    while (auto inverse = source.getDefiningOp<UnaryOp>()) {
      if (inverse.getKind() != UnaryKind::Not)
        break;
      source = getRearrangedValue(inverse.getInput());
      isNegated = !isNegated;
    }
  }

  Value source;
  bool isNegated = false;
};

/// `recognize-attention` builds the mask as a conjunction, and the bias with a select or a maximum
/// for each of its terms. This finds those again, in whatever form simplification has left them.
class AbsorptionProver {
public:
  bool prove(Value mask, Value bias) {
    if (++steps > maxSteps)
      return false;
    auto both = getRearrangedValue(mask).getDefiningOp<BinaryOp>();
    return absorbsWhereFalse(mask, bias) ||
           (both && both.getKind() == BinaryKind::And && prove(both.getLhs(), bias) &&
            prove(both.getRhs(), bias));
  }

private:
  static bool isAbsorbing(Value bias) { return matchSplat(bias).value_or(0) <= absorbingBias; }

  bool absorbsWhereFalse(Value term, Value bias) {
    if (isAbsorbing(bias) || areConstantsAbsorbing(term, bias))
      return true;
    Operation *op = getRearrangedValue(bias).getDefiningOp();
    if (!op || ++steps > maxSteps)
      return false;
    auto absorbs = [&](Value operand) { return absorbsWhereFalse(term, operand); };
    Literal literal(term);
    if (auto select = dyn_cast<SelectOp>(op)) {
      Literal condition(select.getCondition());
      if (condition.source != literal.source)
        return absorbs(select.getOnTrue()) && absorbs(select.getOnFalse());
      return absorbs(condition.isNegated == literal.isNegated ? select.getOnFalse()
                                                              : select.getOnTrue());
    }
    auto binary = dyn_cast<BinaryOp>(op);
    if (binary && binary.getKind() == BinaryKind::Max) {
      // `max(bias, floor)` has the term `floor <= bias`.
      auto test = literal.source.getDefiningOp<CompareOp>();
      bool isOwnTerm = test && !literal.isNegated && test.getPredicate() == Predicate::Le &&
                       isAbsorbing(test.getLhs());
      return isAbsorbing(binary.getRhs()) && (isOwnTerm || absorbs(binary.getLhs()));
    }
    return binary && binary.getKind() == BinaryKind::Add &&
           (absorbs(binary.getLhs()) || absorbs(binary.getRhs()));
  }

  /// Both are constants if the sizes are static and the mask does not depend on an input.
  static bool areConstantsAbsorbing(Value term, Value bias) {
    auto matchMatrices = [](Value value) {
      while (auto broadcast = value.getDefiningOp<BroadcastOp>())
        value = broadcast.getInput();
      return matchConstant(value);
    };
    std::optional<HostTensor> keeps = matchMatrices(term), numbers = matchMatrices(bias);
    SmallVector<int64_t> shape;
    if (!keeps || !numbers ||
        !mlir::OpTrait::util::getBroadcastedShape(keeps->getShape(), numbers->getShape(), shape))
      return false;
    return llvm::all_of_zip(
        keeps->broadcast(shape).toIntegers(), numbers->broadcast(shape).toFloats(),
        [](int64_t isKept, double number) { return isKept || number <= absorbingBias; });
  }

  int steps = 0;
};

} // namespace

bool isCausal(AttentionOp op) {
  // A file in float16 writes that type's lowest number for minus infinity.
  constexpr double lowestHalf = -65504;
  TriangleEvaluator lower(/*isUpper=*/false), upper(/*isUpper=*/true);
  return op.getBias() && lower.evaluate(op.getBias()) == 0 &&
         (!op.getMask() || lower.evaluate(op.getMask()) == 1) &&
         upper.evaluate(op.getBias()).value_or(0) <= lowestHalf;
}

bool isMaskAbsorbed(AttentionOp op) {
  return !op.getMask() || (op.getBias() && AbsorptionProver().prove(op.getMask(), op.getBias()));
}

} // namespace dropforge
