#include "lib/Onnx/Ops/Contrib/Inputs.h"

#include "dropforge/IR/Ops/Elementwise.h"

namespace dropforge {

Value readOfRank(Node &node, size_t position, int64_t rank) {
  Value input = node.getInput(position);
  if (getRank(input) != rank)
    refuse("{0} must have {1} axes, but has shape {2}", quote(node.getInputName(position)), rank,
           toString(getShape(input)));
  return input;
}

Value readFloatsOfRank(Node &node, size_t position, int64_t rank) {
  readOfRank(node, position, rank);
  return node.getFloatInput(position);
}

Value readRow(Node &node, size_t position, Value like) {
  Value row = node.getFloatInput(position);
  row = node.requireShape(row, getShape(like).back(),
                          quote(node.getInputName(position)) + " must match the hidden size");
  return node.graph.cast(row, getElementType(like));
}

Value addBias(Node &node, Value x, size_t position) {
  return node.hasInput(position) ? node.graph.add(x, readRow(node, position, x)) : x;
}

Value lookUpRows(GraphBuilder &graph, Value table, Value indices, StringRef what) {
  Dim rows = getShape(table).front();
  indices = graph.create<CheckOp>(indices, graph.isIndex(indices, rows),
                                  what.str() + " {} is outside a table of " + rows.str() + " rows");
  return graph.gather(table, indices, 0);
}

int64_t readCount(Node &node, StringRef name) {
  int64_t count = node.getInt(name);
  if (count < 1 || count > INT32_MAX)
    refuse(DiagnosticCode::UnsupportedAttribute, "'{0}' must be in [1, {1}], but is {2}", name,
           INT32_MAX, count);
  return count;
}

double readFloatOr(Node &node, StringRef name, double absent) {
  return node.hasAttribute(name) ? node.getFloat(name) : absent;
}

std::optional<double> readAttentionScale(Node &node) {
  double scale = readFloatOr(node, "scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

Value readAttentionBias(Node &node, size_t position, ArrayRef<Dim> shape) {
  Value bias = readFloatsOfRank(node, position, 4);
  Shape own = getShape(bias);
  return node.requireShape(bias, {own[0], own[1], shape[2], shape[3]},
                           quote(node.getInputName(position)) + " must match the queries and keys");
}

} // namespace dropforge
