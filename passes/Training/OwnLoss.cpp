#include "passes/Training/OwnLoss.h"

namespace dropforge {
namespace {

/// Whether `test` holds for `value`, or for any that it is computed from.
bool derivesFrom(Value value, function_ref<bool(Value)> test) {
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next)
    if (Operation *op = sources[next].getDefiningOp())
      op->walk([&](Operation *nested) { sources.insert_range(nested->getOperands()); });
  return llvm::any_of(sources, test);
}

bool isConstant(Value value) {
  return !derivesFrom(value, [](Value source) {
    return isa<BlockArgument>(source) || isa<ReadOp, DimOp>(source.getDefiningOp());
  });
}

/// The operand of which `op` is a constant multiple, or null.
Value findProportional(Operation *op) {
  auto unary = dyn_cast<UnaryOp>(op);
  if (isa<ReshapeOp, RebindOp, CastOp>(op) || (unary && unary.getKind() == UnaryKind::Neg))
    return op->getOperand(0);
  auto binary = dyn_cast<BinaryOp>(op);
  bool isProduct = binary && binary.getKind() == BinaryKind::Mul;
  if ((isProduct || (binary && binary.getKind() == BinaryKind::Div)) && isConstant(binary.getRhs()))
    return binary.getLhs();
  return isProduct && isConstant(binary.getLhs()) ? binary.getRhs() : nullptr;
}

class Analysis {
public:
  explicit Analysis(Dim batch) : batch(std::move(batch)) {}

  std::optional<LossTerms> findTerms(Value loss) const {
    Value root = findRoot(loss);
    if (auto quotient = root.getDefiningOp<BinaryOp>()) {
      auto total = findRoot(quotient.getLhs()).getDefiningOp<ReduceOp>();
      if (quotient.getKind() == BinaryKind::Div && total && total.getKind() == ReduceKind::Sum &&
          spansBatch(quotient.getRhs()))
        return LossTerms{.divisor = quotient.getRhs(), .size = 0};
    }
    auto reduce = root.getDefiningOp<ReduceOp>();
    if (reduce && reduce.getKind() == ReduceKind::Mean)
      return LossTerms{.divisor = nullptr, .size = getElementCount(reduce.getInput())};
    // Terms that were divided beforehand make a mean. So may a constant, if the batch is fixed.
    if (reduce && reduce.getKind() == ReduceKind::Sum && !batch.isStatic() &&
        !spansBatch(reduce.getInput()))
      return LossTerms{.divisor = nullptr, .size = batch, .isSum = true};
    return std::nullopt;
  }

private:
  bool followsBatch(const Dim &size) const {
    return batch.isStatic() ? size != 1 : size.dependsOn(batch) || size.isLate();
  }

  bool reducesBatch(ReduceOp op) const {
    Shape shape = getShape(op.getInput());
    return llvm::any_of(op.getAxes(), [&](int64_t axis) { return followsBatch(shape[axis]); });
  }

  /// Whether one element of it depends on all examples, or on their number.
  bool spansBatch(Value value) const {
    return derivesFrom(value, [&](Value source) {
      if (auto sizes = source.getDefiningOp<DimOp>())
        return llvm::any_of(sizes.getDims().getDims(),
                            [&](const Dim &size) { return followsBatch(size); });
      auto reduce = source.getDefiningOp<ReduceOp>();
      return reduce && reducesBatch(reduce);
    });
  }

  /// Looks through what is linear, and leaves the examples apart.
  Value findRoot(Value value) const {
    while (Operation *op = value.getDefiningOp()) {
      auto reduce = dyn_cast<ReduceOp>(op);
      bool isLinear = reduce && !reducesBatch(reduce) &&
                      llvm::is_contained({ReduceKind::Sum, ReduceKind::Mean}, reduce.getKind());
      Value source = isLinear ? reduce.getInput() : findProportional(op);
      if (!source)
        break;
      value = source;
    }
    return value;
  }

  Dim batch;
};

} // namespace

BlockArgument findBatchedInput(func::FuncOp function) {
  for (BlockArgument input : function.getArguments())
    if (isGraphTensor(input.getType()) && getRank(input) > 0 &&
        !function.getArgAttr(input.getArgNumber(), defaultAttrName))
      return input;
  return nullptr;
}

std::optional<LossTerms> findLossTerms(func::FuncOp function, Value loss) {
  BlockArgument input = findBatchedInput(function);
  return input ? Analysis(getShape(input).front()).findTerms(loss) : std::nullopt;
}

} // namespace dropforge
