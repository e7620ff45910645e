#include "lib/Onnx/Shapes/ShapeArithmetic.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Random.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Sources.h"
#include "lib/Onnx/Shapes/DimLimits.h"

namespace dropforge {
namespace {

/// The most elements that a tensor may have to count as shape arithmetic: two for each axis of the
/// highest rank, as Pad's `pads` has.
constexpr int64_t largestShapeTensor = 64;

/// Returns the elements of an operand, if all are known.
using Lookup = function_ref<std::optional<Shape>(Value)>;
/// A tensor's elements in row-major order, each of which may be unknown.
using Elements = SmallVector<std::optional<Dim>>;

bool isSmall(Value value) {
  std::optional<int64_t> count = getElementCount(value).getStatic();
  return cast<ShapedType>(value.getType()).hasStaticShape() && count <= largestShapeTensor;
}

/// Integer division, if `y` is known not to be negative. A symbolic `y` gets a shape check against
/// 0.
std::optional<Dim> divide(const Dim &x, const Dim &y, ShapeFacts &facts) {
  if (!facts.isLessOrEqual(y.isStatic() ? 1 : 0, y))
    return std::nullopt;
  facts.requireLessOrEqual(1, y, "an integer must not be divided by zero");
  // ONNX rounds towards zero and a `Dim` rounds down, so the two signs of `x` are divided apart.
  auto [positive, negative] = facts.splitBySign(x);
  return floorDiv(positive, y) - floorDiv(negative, y);
}

std::optional<Dim> apply(BinaryKind kind, const Dim &x, const Dim &y, ShapeFacts &facts) {
  checkOperandFormulas(x, y);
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

/// Returns a comparison's result as 1 or 0, if the facts decide it.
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

/// Evaluates the elementwise `op` on one element of each operand, `x`.
std::optional<Dim> computeElement(Operation *op, ArrayRef<Dim> x, ShapeFacts &facts) {
  if (auto binary = dyn_cast<BinaryOp>(op))
    return apply(binary.getKind(), x[0], x[1], facts);
  if (auto compare = dyn_cast<CompareOp>(op))
    return decide(compare.getPredicate(), x[0], x[1], facts);
  if (isa<SelectOp>(op))
    return x[0].isStatic() ? std::optional(x[0] != 0 ? x[1] : x[2]) : std::nullopt;
  if (auto unary = dyn_cast<UnaryOp>(op)) {
    if (unary.getKind() == UnaryKind::Not)
      return isBool(unary.getType()) ? 1 - x[0] : -1 - x[0];
    if (unary.getKind() == UnaryKind::Neg)
      return 0 - x[0];
    if (unary.getKind() == UnaryKind::Sign)
      return facts.max(facts.min(x[0], 1), -1);
    return facts.max(x[0], unary.getKind() == UnaryKind::Abs ? 0 - x[0] : 0);
  }
  Type result = getElementType(op->getResult(0));
  if (isa<CastOp>(op) && (result.isSignlessInteger(64) || result.isSignlessInteger(32)))
    return x[0];
  return std::nullopt;
}

/// Returns the value of `formula` as an `i32`. A `Dim` does not wrap around as an `i32` does. A
/// formula that overflows even when every symbol is 16, as a hash does, is meant to wrap, so it is
/// left to a kernel. Any other gets a shape check that it fits.
std::optional<Dim> fitInt32(const Dim &formula, ShapeFacts &facts) {
  if (formula.isStatic())
    return int64_t(int32_t(formula.getConstantTerm()));
  Dim sample = formula.substitute([](const Dim &atom) {
    return atom.getAsAtom()->isVariable() ? std::optional<Dim>(16) : std::nullopt;
  });
  if (!llvm::isInt<32>(sample.getStatic().value_or(0)))
    return std::nullopt;
  constexpr StringLiteral rule = "a size must fit in int32";
  facts.requireLessOrEqual(formula, INT32_MAX, rule);
  facts.requireLessOrEqual(INT32_MIN, formula, rule);
  return formula;
}

/// Evaluates an elementwise op, or a reduction to one element.
Elements computeElements(Operation *op, ShapeFacts &facts, Lookup lookUp) {
  Elements result(getElementCount(op->getResult(0)).getConstantTerm());
  SmallVector<Shape> operands;
  for (Value operand : op->getOperands()) {
    std::optional<Shape> dims = lookUp(operand);
    if (!dims)
      return result;
    operands.push_back(*dims);
  }
  if (auto reduce = dyn_cast<ReduceOp>(op)) {
    if (result.size() != 1 || operands[0].empty())
      return result;
    Dim total = operands[0].front();
    for (const Dim &element : llvm::drop_begin(operands[0]))
      total = apply(getCombiner(reduce.getKind()), total, element, facts).value_or(0);
    return {total};
  }
  auto binary = dyn_cast<BinaryOp>(op);
  bool mayWrap = getElementType(op->getResult(0)).isSignlessInteger(32) &&
                 (isa<CastOp>(op) || (binary && binary.getKind() == BinaryKind::Mul));
  for (auto [position, element] : llvm::enumerate(result)) {
    element = computeElement(
        op, llvm::map_to_vector(operands, [&](Shape &dims) { return dims[position]; }), facts);
    // A single symbol, which is the size of one axis, is assumed to fit in an `i32`.
    if (element && mayWrap && !(element->getAsAtom() && element->getAsAtom()->isVariable()))
      element = fitInt32(*element, facts);
  }
  return result;
}

/// Evaluates an op that only rearranges elements, such as a slice or a concatenation. The elements
/// go into a table, the constant evaluator runs the op on their positions in the table, and the
/// result is looked up again. So no such op needs a symbolic version.
std::optional<Shape> moveElements(Operation *op, Lookup lookUp) {
  if (getElementType(op->getResult(0)).getIntOrFloatBitWidth() < 32)
    return std::nullopt; // The type could not hold the positions.
  Shape table = {0};     // `df.pad` fills with 0, so position 0 holds the value 0.
  SmallVector<HostTensor> operands;
  for (auto [position, operand] : llvm::enumerate(op->getOperands())) {
    bool isIndex = isa<GatherOp>(op) && position > 0;
    std::optional<HostTensor> tensor = isIndex ? matchConstant(operand) : std::nullopt;
    if (std::optional<Shape> dims = isIndex ? std::nullopt : lookUp(operand)) {
      auto positions =
          llvm::seq<int64_t>(int64_t(table.size()), int64_t(table.size() + dims->size()));
      tensor = HostTensor::ofIntegers(getElementType(operand),
                                      cast<ShapedType>(operand.getType()).getShape(),
                                      llvm::to_vector(positions));
      table.append(*dims);
    }
    if (!tensor)
      return std::nullopt;
    operands.push_back(*tensor);
  }
  std::optional<HostTensor> moved = evaluate(op, operands);
  return moved ? std::optional(permute(table, moved->toIntegers())) : std::nullopt;
}

/// Evaluates `op` as far as possible, given `lookUp` for its operands.
Elements findElements(Operation *op, ShapeFacts &facts, Lookup lookUp) {
  if (isa<UnaryOp, BinaryOp, CompareOp, SelectOp, CastOp, ReduceOp>(op))
    return computeElements(op, facts, lookUp);
  if (isa<BroadcastOp, ReshapeOp, RebindOp, TransposeOp, SliceOp, PadOp, ConcatOp, GatherOp>(op))
    if (std::optional<Shape> moved = moveElements(op, lookUp))
      return {moved->begin(), moved->end()};
  return Elements(getElementCount(op->getResult(0)).getConstantTerm());
}

/// Like `matchDims`, but also accepts a small constant of booleans, as zeros and ones.
std::optional<Shape> matchElements(Value value, const ShapeFacts &facts) {
  if (isBool(value.getType()) && isSmall(value))
    if (std::optional<HostTensor> constant = matchConstant(value))
      return llvm::to_vector_of<Dim, 4>(constant->toIntegers());
  return matchDims(value, facts);
}

/// Follows a tensor backwards through shape arithmetic, and binds symbols only to the elements that
/// come from data. For example, `Concat(count, [4])` becomes `[size(count), 4]`, so the 4 stays
/// static.
class DimTracer {
public:
  explicit DimTracer(ShapeFacts &facts) : facts(facts) {}

  Shape trace(Value value, int depth) {
    constexpr int deepest = 32;
    if (std::optional<Shape> dims = matchElements(value, facts))
      return *dims;
    if (auto found = traced.find(value); found != traced.end())
      return found->second;
    auto lookUp = [&](Value operand) -> std::optional<Shape> {
      if (!isSmall(operand) || !canHoldSizes(operand))
        return matchDims(operand, facts);
      return trace(operand, depth + 1);
    };
    Elements elements(getElementCount(value).getConstantTerm());
    if (Operation *op = value.getDefiningOp(); op && op->getNumResults() == 1 &&
                                               !isa<ReduceOp>(op) && canHoldSizes(value) &&
                                               depth < deepest)
      elements = findElements(op, facts, lookUp);
    Shape dims;
    for (const std::optional<Dim> &element : elements)
      dims.push_back(
          element ? *element
                  : facts.bindElement(value, int64_t(dims.size()), isUnsigned(value.getType())));
    return traced[value] = dims;
  }

private:
  static bool canHoldSizes(Value value) {
    Type type = getElementType(value);
    return type.isSignlessInteger(64) || type.isSignlessInteger(32) || isBool(type);
  }

  ShapeFacts &facts;
  DenseMap<Value, Shape> traced;
};

} // namespace

Shape traceDims(Value value, ShapeFacts &facts) { return DimTracer(facts).trace(value, 0); }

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
  Shape dims;
  for (const std::optional<Dim> &element :
       findElements(op, facts, [&](Value operand) { return matchElements(operand, facts); })) {
    if (!element)
      return nullptr;
    dims.push_back(*element);
  }
  return graph.dims(dims, getShape(op->getResult(0)), getElementType(op->getResult(0)));
}

} // namespace dropforge
