// BatchNorm with the batch's own statistics, as reductions and elementwise ops.

#include "passes/Simplify/Decompositions/Decompositions.h"

namespace dropforge {

SmallVector<Value> decompose(BatchNormTrainingOp op, GraphBuilder &graph) {
  Value x = op.getInput();
  auto [mean, variance] = graph.moments(x, llvm::to_vector(llvm::seq(getRank(x) - 1)));
  mean = graph.reshape(mean, getShape(op.getScale()));
  variance = graph.reshape(variance, getShape(op.getScale()));
  Value deviation =
      graph.unary(UnaryKind::Sqrt, graph.add(variance, op.getEpsilon().convertToDouble()));
  Value gain = graph.div(op.getScale(), deviation);
  return {graph.add(graph.mul(graph.sub(x, mean), gain), op.getBias()), mean, variance};
}

} // namespace dropforge
