#include "lib/Onnx/ShapeArithmetic.h"

#include "dropforge/IR/Evaluate.h"

namespace dropforge {
namespace {

/// Room for two numbers for each axis of the highest rank, as padding has.
constexpr int64_t largestShapeTensor = 64;

bool isSmall(Value value) {
  std::optional<int64_t> count = getElementCount(value).getStatic();
  return cast<ShapedType>(value.getType()).hasStaticShape() && count <= largestShapeTensor;
}

std::optional<Dim> divide(const Dim &x, const Dim &y, ShapeFacts &facts) {
  if (!facts.isLessOrEqual(y.isStatic() ? 1 : 0, y))
    return std::nullopt;
  facts.requireLessOrEqual(1, y, "an integer must not be divided by 0");
  // Division rounds towards zero.
  return floorDiv(facts.max(x, 0), y) - floorDiv(facts.max(0 - x, 0), y);
}

std::optional<Dim> apply(BinaryKind kind, const Dim &x, const Dim &y, ShapeFacts &facts) {
  switch (kind) {
  case BinaryKind::Add:
    return x + y;
  case BinaryKind::Sub:
    return x - y;
  case BinaryKind::Mul:
    return x * y;
  case BinaryKind::Div:
    return divide(x, y, facts);
  case BinaryKind::Min:
    return facts.min(x, y);
  case BinaryKind::Max:
    return facts.max(x, y);
  default:
    return std::nullopt;
  }
}

std::optional<Dim> decide(Predicate predicate, const Dim &x, const Dim &y,
                          const ShapeFacts &facts) {
  bool isLess = facts.isLess(x, y), isMore = facts.isLess(y, x);
  switch (predicate) {
  case Predicate::Eq:
  case Predicate::Ne:
    if (x == y || isLess || isMore)
      return (x == y) == (predicate == Predicate::Eq);
    break;
  case Predicate::Lt:
    if (isLess || facts.isLessOrEqual(y, x))
      return isLess;
    break;
  case Predicate::Le:
    if (isMore || facts.isLessOrEqual(x, y))
      return !isMore;
    break;
  }
  return std::nullopt;
}

std::optional<Dim> computeElement(Operation *op, ArrayRef<Dim> x, ShapeFacts &facts) {
  if (auto binary = dyn_cast<BinaryOp>(op))
    return apply(binary.getKind(), x[0], x[1], facts);
  if (auto compare = dyn_cast<CompareOp>(op))
    return decide(compare.getPredicate(), x[0], x[1], facts);
  if (auto unary = dyn_cast<UnaryOp>(op)) {
    if (unary.getKind() == UnaryKind::Neg)
      return 0 - x[0];
    if (unary.getKind() == UnaryKind::Sign)
      return facts.max(facts.min(x[0], 1), -1);
    return facts.max(x[0], unary.getKind() == UnaryKind::Abs ? 0 - x[0] : 0);
  }
  // Sizes are taken to fit the signed types that exporters cast them to.
  Type result = getElementType(op->getResult(0));
  if (isa<CastOp>(op) && (result.isSignlessInteger(64) || result.isSignlessInteger(32)))
    return x[0];
  return std::nullopt;
}

std::optional<Shape> computeElements(Operation *op, ShapeFacts &facts) {
  SmallVector<Shape> operands;
  for (Value operand : op->getOperands()) {
    std::optional<Shape> dims = matchDims(operand, facts);
    if (!dims)
      return std::nullopt;
    operands.push_back(*dims);
  }
  Shape result;
  if (auto reduce = dyn_cast<ReduceOp>(op)) {
    if (getElementCount(reduce) != 1 || operands[0].empty())
      return std::nullopt;
    result = {operands[0].front()};
    for (const Dim &element : llvm::drop_begin(operands[0]))
      result[0] = apply(getCombiner(reduce.getKind()), result[0], element, facts).value_or(0);
    return result;
  }
  for (size_t position : llvm::seq(operands[0].size())) {
    std::optional<Dim> element = computeElement(
        op, llvm::map_to_vector(operands, [&](Shape &dims) { return dims[position]; }), facts);
    if (!element)
      return std::nullopt;
    result.push_back(*element);
  }
  return result;
}

/// An op that only moves elements can move their numbers in a table instead, so the constant
/// evaluator serves symbolic values too.
std::optional<Shape> moveElements(Operation *op, const ShapeFacts &facts) {
  Shape table = {0}; // Padding is number 0.
  SmallVector<HostTensor> operands;
  for (auto [position, operand] : llvm::enumerate(op->getOperands())) {
    bool isControl = isa<SelectOp>(op) ? position == 0 : isa<GatherOp>(op) && position > 0;
    std::optional<HostTensor> tensor = isControl ? matchConstant(operand) : std::nullopt;
    if (std::optional<Shape> dims = isControl ? std::nullopt : matchDims(operand, facts)) {
      auto numbers =
          llvm::seq<int64_t>(int64_t(table.size()), int64_t(table.size() + dims->size()));
      tensor = HostTensor::ofIntegers(getElementType(operand),
                                      cast<ShapedType>(operand.getType()).getShape(),
                                      llvm::to_vector(numbers));
      table.append(*dims);
    }
    if (!tensor)
      return std::nullopt;
    operands.push_back(*tensor);
  }
  std::optional<HostTensor> moved = evaluate(op, operands);
  return moved ? std::optional(permute(table, moved->toIntegers())) : std::nullopt;
}

} // namespace

std::optional<Shape> matchDims(Value value, const ShapeFacts &facts) {
  if (auto dim = value.getDefiningOp<DimOp>())
    return llvm::map_to_vector<4>(dim.getDims().getDims(),
                                  [&](const Dim &element) { return facts.resolve(element); });
  if (!isInteger(value.getType()) || (getRank(value) > 1 && !isSmall(value)))
    return std::nullopt;
  if (std::optional<HostTensor> constant = matchConstant(value))
    return llvm::to_vector_of<Dim, 4>(constant->toIntegers());
  return std::nullopt;
}

Value foldShapeArithmetic(Operation *op, GraphBuilder &graph, ShapeFacts &facts) {
  if (isa<ConstantOp, DimOp, RandomOp>(op) || op->getNumResults() != 1 ||
      !isSmall(op->getResult(0)))
    return nullptr;

  SmallVector<HostTensor> constants;
  for (Value operand : op->getOperands())
    if (std::optional<HostTensor> constant = matchConstant(operand))
      constants.push_back(*constant);
  if (constants.size() == op->getNumOperands()) {
    std::optional<HostTensor> result = evaluate(op, constants);
    return result ? graph.constant(*result) : nullptr;
  }

  if (llvm::none_of(op->getOperands(),
                    [](Value operand) { return operand.getDefiningOp<DimOp>(); }))
    return nullptr;
  std::optional<Shape> dims = isa<UnaryOp, BinaryOp, CompareOp, CastOp, ReduceOp>(op)
                                  ? computeElements(op, facts)
                                  : moveElements(op, facts);
  Value result = op->getResult(0);
  return dims ? graph.dims(*dims, getShape(result), getElementType(result)) : nullptr;
}

} // namespace dropforge
