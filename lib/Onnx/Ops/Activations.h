// Builders for the activations that are ops, and can also be named in an attribute of a recurrent
// layer or a fused op.

#ifndef DROPFORGE_LIB_ONNX_OPS_ACTIVATIONS_H
#define DROPFORGE_LIB_ONNX_OPS_ACTIVATIONS_H

#include "dropforge/IR/GraphBuilder.h"

namespace dropforge {

/// `x > 0 ? x : slope * x`
inline Value buildLeakyRelu(GraphBuilder &graph, Value x, Value slope) {
  return graph.select(graph.compare(Predicate::Le, x, 0), graph.mul(x, slope), x);
}

/// `x > alpha ? x : 0`
inline Value buildThresholdedRelu(GraphBuilder &graph, Value x, double alpha) {
  return graph.select(graph.compare(Predicate::Le, x, alpha), graph.splat(0, x), x);
}

/// `clamp(alpha * x + beta, 0, 1)`
inline Value buildHardSigmoid(GraphBuilder &graph, Value x, double alpha, double beta) {
  Value line = graph.add(graph.mul(x, alpha), beta);
  return graph.binary(BinaryKind::Min, graph.unary(UnaryKind::Relu, line), graph.splat(1, x));
}

/// `x * clamp(x / 6 + 1 / 2, 0, 1)`
inline Value buildHardSwish(GraphBuilder &graph, Value x) {
  return graph.mul(x, buildHardSigmoid(graph, x, 1.0 / 6, 0.5));
}

/// `x * sigmoid(alpha * x)`
inline Value buildSwish(GraphBuilder &graph, Value x, double alpha) {
  return graph.mul(x, graph.unary(UnaryKind::Sigmoid, graph.mul(x, alpha)));
}

/// `alpha * kind(beta * x)`, as in ScaledTanh and ParametricSoftplus.
inline Value buildScaled(GraphBuilder &graph, UnaryKind kind, Value x, double alpha, double beta) {
  return graph.mul(graph.unary(kind, graph.mul(x, beta)), alpha);
}

/// `x > 0 ? x : alpha * (exp(inputScale * x) - 1)`. Celu is this with an `inputScale` of 1/alpha.
inline Value buildElu(GraphBuilder &graph, Value x, double alpha, double inputScale = 1) {
  // Positive elements are zeroed before `exp`. If they overflowed, the gradient would be 0 *
  // infinity, which is NaN, although the select discards them.
  Value isNegative = graph.compare(Predicate::Le, x, 0);
  Value curve = graph.unary(UnaryKind::Exp, graph.mul(graph.keepWhere(isNegative, x), inputScale));
  return graph.select(isNegative, graph.mul(graph.add(curve, -1), alpha), x);
}

/// `x / (1 + |x|)`
inline Value buildSoftsign(GraphBuilder &graph, Value x) {
  return graph.div(x, graph.add(graph.unary(UnaryKind::Abs, x), 1));
}

} // namespace dropforge

#endif
