#include "passes/Attention/Repetition.h"

#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Sources.h"

namespace dropforge {
namespace {

SmallVector<size_t> listAxesAboveOne(ArrayRef<Dim> shape) {
  return llvm::filter_to_vector(llvm::seq(shape.size()),
                                [&](size_t axis) { return shape[axis] != 1; });
}

class RepeatRemover {
public:
  explicit RepeatRemover(GraphBuilder &graph) : graph(graph) {}

  Value remove(Value value, int depth = 0) {
    // A mask's formula is short. Anything deeper is left as it is, which bounds the recursion.
    constexpr int maxDepth = 32;
    Operation *op = value.getDefiningOp();
    if (!op || depth == maxDepth)
      return value;
    if (Value known = rebuilt.lookup(value))
      return known;
    Value result = rebuild(op, depth + 1);
    return rebuilt[value] = result ? result : value;
  }

private:
  /// Returns null for an op whose result is not known to repeat.
  Value rebuild(Operation *op, int depth) {
    Shape full = getShape(op->getResult(0)), shape(full.size(), 1);
    if (auto iota = dyn_cast<IotaOp>(op)) {
      shape[iota.getAxis()] = full[iota.getAxis()];
      return graph.cast(graph.iota(shape, int64_t(iota.getAxis())), getElementType(iota));
    }
    if (isa<UnaryOp, BinaryOp, CompareOp, SelectOp, CastOp>(op)) {
      auto operands = llvm::map_to_vector(op->getOperands(),
                                          [&](Value operand) { return remove(operand, depth); });
      shape = getCommonShape(operands);
      for (Value &operand : operands)
        operand = graph.broadcast(operand, shape);
      Operation *copy = graph.builder.clone(*op);
      copy->setOperands(operands);
      copy->getResult(0).setType(getTensorType(shape, getElementType(op->getResult(0))));
      return copy->getResult(0);
    }
    if (auto transpose = dyn_cast<TransposeOp>(op))
      return graph.transpose(remove(transpose.getInput(), depth), transpose.getPermutation());
    if (!isa<BroadcastOp, ReshapeOp, RebindOp, StretchOp>(op))
      return nullptr;
    Shape source = getShape(op->getOperand(0));
    Value input = remove(op->getOperand(0), depth);
    Shape kept = getShape(input);
    if (isa<BroadcastOp>(op)) {
      llvm::copy(kept, shape.end() - kept.size());
      return graph.reshape(input, shape);
    }
    if (isa<ReshapeOp>(op)) {
      // Only a reshape that adds or removes axes of size 1 keeps the others apart.
      SmallVector<size_t> from = listAxesAboveOne(source), to = listAxesAboveOne(full);
      if (!llvm::equal(from, to, [&](size_t lhs, size_t rhs) { return source[lhs] == full[rhs]; }))
        return nullptr;
      for (auto [before, after] : llvm::zip(from, to))
        shape[after] = kept[before];
      return graph.reshape(input, shape);
    }
    for (auto [size, before, after] : llvm::zip(shape, kept, full))
      size = before == 1 ? 1 : after;
    return isa<RebindOp>(op) ? graph.rebind(input, shape) : graph.stretch(input, shape);
  }

  GraphBuilder &graph;
  DenseMap<Value, Value> rebuilt;
};

} // namespace

Value removeRepeats(GraphBuilder &graph, Value value) { return RepeatRemover(graph).remove(value); }

int64_t countRepeats(Value value, int64_t axis) {
  Operation *op = value.getDefiningOp();
  Shape shape = getShape(value);
  if (!op || !shape[axis].isStatic() || shape[axis] == 0)
    return 1;
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return countRepeats(transpose.getInput(), transpose.getPermutation()[axis]);
  if (isa<CastOp, RebindOp, StretchOp>(op))
    return countRepeats(op->getOperand(0), axis);
  if (!isa<BroadcastOp, ReshapeOp>(op))
    return 1;
  Value input = op->getOperand(0);
  Shape source = getShape(input);
  if (isa<BroadcastOp>(op)) {
    int64_t own = axis - (getRank(value) - getRank(input));
    return own < 0 || source[own] == 1 ? shape[axis].getConstantTerm() : countRepeats(input, own);
  }
  // A reshape that merges axes repeats as the innermost of them does.
  Dim inner = product(ArrayRef(shape).drop_front(axis + 1));
  for (size_t own : listAxesAboveOne(source))
    if (product(ArrayRef(source).drop_front(own + 1)) == inner)
      return std::gcd(countRepeats(input, int64_t(own)), shape[axis].getConstantTerm());
  return 1;
}

Shape getCommonShape(ValueRange values) {
  Shape shape = getShape(values.front());
  for (Value value : values.drop_front())
    for (auto [size, own] : llvm::zip_equal(shape, getShape(value)))
      if (own != 1)
        size = own;
  return shape;
}

} // namespace dropforge
