// The activations that are both ops and options of recurrent layers.

#ifndef DROPFORGE_LIB_ONNX_OPS_ACTIVATIONS_H
#define DROPFORGE_LIB_ONNX_OPS_ACTIVATIONS_H

#include "dropforge/IR/GraphBuilder.h"

namespace dropforge {

inline Value buildLeakyRelu(GraphBuilder &graph, Value x, Value slope) {
  return graph.select(graph.compare(Predicate::Le, x, 0), graph.mul(x, slope), x);
}

inline Value buildThresholdedRelu(GraphBuilder &graph, Value x, double alpha) {
  return graph.select(graph.compare(Predicate::Le, x, alpha), graph.splat(0, x), x);
}

inline Value buildHardSigmoid(GraphBuilder &graph, Value x, double alpha, double beta) {
  Value line = graph.add(graph.mul(x, alpha), beta);
  return graph.binary(BinaryKind::Min, graph.unary(UnaryKind::Relu, line), graph.splat(1, x));
}

inline Value buildElu(GraphBuilder &graph, Value x, double alpha, double rate = 1) {
  // The branch that is not taken must stay finite, or its gradient would be NaN.
  Value isNegative = graph.compare(Predicate::Le, x, 0);
  Value curve = graph.unary(UnaryKind::Exp, graph.mul(graph.keepWhere(isNegative, x), rate));
  return graph.select(isNegative, graph.mul(graph.add(curve, -1), alpha), x);
}

inline Value buildSoftsign(GraphBuilder &graph, Value x) {
  return graph.div(x, graph.add(graph.unary(UnaryKind::Abs, x), 1));
}

} // namespace dropforge

#endif
