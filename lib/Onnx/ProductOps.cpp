// Matrix products.

#include "lib/Onnx/Node.h"

namespace dropforge {
namespace {

/// Multiplies operands of rank 2 or more, with broadcasting between their batch axes.
Value buildMatMul(Node &node, Value lhs, Value rhs) {
  requireSameElementType({lhs, rhs});
  Shape left = getShape(lhs), right = getShape(rhs);
  Dim depth = node.facts.requireEqual(left.back(), right[right.size() - 2],
                                      "the inner dimensions of " + toString(left) + " and " +
                                          toString(right) + " must match");
  left.back() = right[right.size() - 2] = depth;
  Shape batch = node.unify(ArrayRef(left).drop_back(2), ArrayRef(right).drop_back(2));
  auto expand = [&](Value value, ArrayRef<Dim> shape) {
    Shape target = batch;
    llvm::append_range(target, shape.take_back(2));
    return node.expand(node.graph.rebind(value, shape), target);
  };
  bool isShared = product(ArrayRef(right).drop_back(2)) == 1;
  rhs = isShared ? node.graph.reshape(node.graph.rebind(rhs, right), ArrayRef(right).take_back(2))
                 : expand(rhs, right);
  return node.graph.matmul(expand(lhs, left), rhs);
}

Outputs convertMatMul(Node &node) {
  GraphBuilder &graph = node.graph;
  Value lhs = node.getInputOfRank(0, 1), rhs = node.getInputOfRank(1, 1);
  bool isRow = getRank(lhs) == 1, isColumn = getRank(rhs) == 1;
  Value result = buildMatMul(node, isRow ? graph.reshape(lhs, {1, getElementCount(lhs)}) : lhs,
                             isColumn ? graph.reshape(rhs, {getElementCount(rhs), 1}) : rhs);
  Shape shape = getShape(result);
  if (isRow)
    shape.erase(shape.end() - 2);
  if (isColumn)
    shape.pop_back();
  return graph.reshape(result, shape);
}

Outputs convertGemm(Node &node) {
  GraphBuilder &graph = node.graph;
  Type type = getElementType(node.getInput(0));
  // Half precision could overflow before it is scaled.
  Type working = node.getFloat("alpha") == 1 && node.getFloat("beta") == 1 ? type : widenHalf(type);
  auto getOperand = [&](size_t position) {
    requireSameElementType({node.getInput(0), node.getInput(position)});
    return graph.cast(node.getInput(position), working);
  };
  auto getMatrix = [&](size_t position, StringRef transposed) {
    Value matrix = getOperand(position);
    if (getRank(matrix) != 2)
      refuse("input {0} must be a matrix, but has shape {1}", position, toString(getShape(matrix)));
    return node.getInt(transposed) ? graph.transpose(matrix, {1, 0}) : matrix;
  };
  auto scale = [&](Value value, StringRef name) {
    double factor = node.getFloat(name);
    if (!isFloat(value.getType()) && factor != double(int32_t(factor)))
      refuse("'{0}' must be whole for integer inputs, but is {1}", name, factor);
    return graph.mul(value, graph.splat(factor, value));
  };
  Value lhs = getMatrix(0, "transA"), rhs = getMatrix(1, "transB");
  Value result = scale(buildMatMul(node, lhs, rhs), "alpha");
  if (node.hasInput(2) && node.getFloat("beta") != 0)
    result = graph.add(result, node.expand(scale(getOperand(2), "beta"), getShape(result)));
  return graph.cast(result, type);
}

} // namespace

void addProductConverters(ConverterTable &table) {
  table.insert({
      {"Gemm", convertGemm},
      {"MatMul", convertMatMul},
  });
}

} // namespace dropforge
