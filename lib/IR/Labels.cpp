#include "dropforge/IR/Labels.h"

#include "dropforge/IR/Ops/Elementwise.h"

namespace dropforge {

Labels::Labels(GraphBuilder &graph, Value labels, const Dim &classes,
               std::optional<int64_t> ignored)
    : graph(graph) {
  auto fill = [&](const Dim &value) {
    return graph.broadcast(graph.dims(value, {}, getElementType(labels)), getShape(labels));
  };
  Value isClass = graph.binary(BinaryKind::And, graph.compare(Predicate::Le, fill(0), labels),
                               graph.compare(Predicate::Lt, labels, fill(classes)));
  counted =
      ignored ? graph.compare(Predicate::Ne, labels, fill(*ignored)) : graph.splat(1, isClass);
  Value isValid = graph.binary(BinaryKind::Or, isClass, graph.unary(UnaryKind::Not, counted));
  Value checked = graph.create<CheckOp>(
      labels, isValid, "the label {} is out of range for " + classes.str() + " classes");
  indices = graph.select(counted, checked, fill(-1));
}

/// This multiplies by a one-hot mask rather than gathering. The gradient is then elementwise, and
/// fuses into the kernel of the softmax's gradient, where a gather's would be a separate scatter.
Value Labels::pick(Value scores) const {
  int64_t last = getRank(scores) - 1;
  Shape shape = getShape(scores);
  Value isLabel = graph.compare(Predicate::Eq, graph.iota(shape, last),
                                graph.broadcast(graph.unsqueeze(indices, last), shape));
  return graph.squeeze(graph.reduce(ReduceKind::Sum, graph.keepWhere(isLabel, scores), last), last);
}

} // namespace dropforge
