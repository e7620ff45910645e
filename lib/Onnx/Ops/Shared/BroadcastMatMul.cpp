#include "lib/Onnx/Ops/Shared/BroadcastMatMul.h"

namespace dropforge {

/// Multiplies operands of rank 2 or more, with broadcasting between their batch axes.
static Value multiplyMatrices(Node &node, Value lhs, Value rhs, MatrixMultiplier multiply) {
  Shape left = getShape(lhs), right = getShape(rhs);
  Dim depth = node.facts.requireEqual(left.back(), right[right.size() - 2],
                                      "the inner dimensions of " + toString(left) + " and " +
                                          toString(right) + " must match");
  left.back() = right[right.size() - 2] = depth;
  Shape batch = node.broadcastShapes(ArrayRef(left).drop_back(2), ArrayRef(right).drop_back(2));
  auto toBatch = [&](Value value, ArrayRef<Dim> shape) {
    Shape target = batch;
    llvm::append_range(target, shape.take_back(2));
    return node.broadcastTo(node.graph.rebind(value, shape), target);
  };
  // A right operand that is the same for the whole batch, such as a weight, stays one matrix, so
  // that it is packed only once.
  bool isShared = product(ArrayRef(right).drop_back(2)) == 1;
  rhs = isShared ? node.graph.reshape(node.graph.rebind(rhs, right), ArrayRef(right).take_back(2))
                 : toBatch(rhs, right);
  return multiply(toBatch(lhs, left), rhs);
}

Value buildMatMul(Node &node, Value lhs, Value rhs) {
  requireSameElementType({lhs, rhs});
  return buildMatMul(node, lhs, rhs,
                     [&](Value left, Value right) { return node.graph.matmul(left, right); });
}

Value buildMatMul(Node &node, Value lhs, Value rhs, MatrixMultiplier multiply) {
  GraphBuilder &graph = node.graph;
  bool isRow = getRank(lhs) == 1, isColumn = getRank(rhs) == 1;
  Value result = multiplyMatrices(node, isRow ? graph.unsqueeze(lhs, 0) : lhs,
                                  isColumn ? graph.unsqueeze(rhs, 1) : rhs, multiply);
  Shape shape = getShape(result);
  if (isRow)
    shape.erase(shape.end() - 2);
  if (isColumn)
    shape.pop_back();
  return graph.reshape(result, shape);
}

} // namespace dropforge
