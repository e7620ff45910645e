// Converters for MatMul, Gemm and Det.

#include "dropforge/IR/Ops/Loops.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/BroadcastMatMul.h"

namespace dropforge {
namespace {

Outputs convertMatMul(Node &node) {
  return buildMatMul(node, node.getInputOfRank(0, 1), node.getInputOfRank(1, 1));
}

Outputs convertGemm(Node &node) {
  GraphBuilder &graph = node.graph;
  Type type = getElementType(node.getInput(0));
  // A half-precision result could overflow before `alpha` scales it down, so a Gemm that scales
  // computes in float32.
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
      refuse(DiagnosticCode::UnsupportedAttribute,
             "'{0}' must be whole for integer inputs, but is {1}", name, factor);
    return graph.mul(value, graph.splat(factor, value));
  };
  Value lhs = getMatrix(0, "transA"), rhs = getMatrix(1, "transB");
  Value result = scale(buildMatMul(node, lhs, rhs), "alpha");
  if (node.hasInput(2) && node.getFloat("beta") != 0)
    result = graph.add(result, node.broadcastTo(scale(getOperand(2), "beta"), getShape(result)));
  return graph.castBack(result, type);
}

/// Eliminates one `column` of the `[batch, n, n]` matrices, by Gaussian elimination with partial
/// pivoting. Returns the new matrices, and the `determinant` so far times the pivot, which is
/// negated if two rows were swapped.
SmallVector<Value> eliminate(GraphBuilder &graph, Value matrix, Value determinant, Value column) {
  Shape shape = getShape(matrix);
  Value rows = graph.iota({shape[0], shape[1], 1}, 1);
  auto takeColumn = [&](Value from) { return graph.gather(from, graph.unsqueeze(column, 0), 2); };
  auto toMatrixShape = [&](Value value) { return graph.broadcast(value, shape); };
  Value magnitudes = graph.unary(UnaryKind::Abs, takeColumn(matrix));
  Value isDone = graph.compare(Predicate::Lt, rows, column);
  Value best = graph.argExtreme(ReduceKind::Max,
                                graph.select(isDone, graph.splat(-1, magnitudes), magnitudes), 1);
  Value pivotRow = graph.gatherAlong(matrix, graph.broadcast(best, {shape[0], 1, shape[2]}), 1);
  Value pivot = takeColumn(pivotRow);
  determinant = graph.mul(determinant, graph.select(graph.compare(Predicate::Eq, best, column),
                                                    pivot, graph.neg(pivot)));

  // Row `column` moves to the pivot's row. The other half of the swap is left out, since no later
  // column reads row `column`.
  matrix = graph.select(toMatrixShape(graph.compare(Predicate::Eq, rows, best)),
                        toMatrixShape(graph.gather(matrix, graph.unsqueeze(column, 0), 1)), matrix);
  Value divisor =
      graph.select(graph.compare(Predicate::Eq, pivot, 0), graph.splat(1, pivot), pivot);
  Value factors =
      graph.keepWhere(graph.unary(UnaryKind::Not, graph.compare(Predicate::Le, rows, column)),
                      graph.div(takeColumn(matrix), divisor));
  return {graph.sub(matrix, graph.mul(toMatrixShape(factors), pivotRow)), determinant};
}

Outputs convertDet(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getFloatInput(0, 2);
  Shape shape = getShape(input);
  Dim size = shape.back() = shape[shape.size() - 2];
  ArrayRef<Dim> batch = ArrayRef(shape).drop_back(2);
  Type working = widenHalf(getElementType(input));
  Value matrix =
      graph.cast(node.requireShape(input, shape, "the matrices must be square"), working);
  Value ones = graph.filled(1, {product(batch), 1, 1}, working);
  ScanOp scan =
      graph.scan({graph.reshape(matrix, {product(batch), size, size}), ones}, graph.iota(size, 0),
                 /*reverse=*/false, [&](ValueRange states, ValueRange column) {
                   return eliminate(graph, states[0], states[1], column[0]);
                 });
  Value determinants = graph.lastStep(ones, scan.getResult(1), /*reverse=*/false);
  return graph.cast(graph.reshape(determinants, batch), getElementType(input));
}

} // namespace

void registerLinearAlgebraOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"Det", convertDet},
      {"Gemm", convertGemm},
      {"MatMul", convertMatMul},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
