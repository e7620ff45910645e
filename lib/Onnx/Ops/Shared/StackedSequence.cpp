#include "lib/Onnx/Ops/Shared/StackedSequence.h"

namespace dropforge {

static std::string describeRule(Node &node) {
  std::string options = node.state.unrollingOptions;
  for (const OnnxValue &input : node.getData())
    if (input.kind == OnnxValue::Tensor && isInteger(input.tensor.getType()) &&
        getElementCount(input.tensor) == 1)
      options += node.listConstantOptions(input.tensor);
  return "the tensors of a sequence whose length or position depends on the run must have one "
         "shape" +
         (options.empty() ? "" : ", unless that is fixed with" + options);
}

OnnxValue toStack(Node &node, const OnnxValue &datum) {
  if (datum.items.empty())
    return datum;
  requireSameElementType(datum.items);
  std::string rule = describeRule(node);
  auto rows = llvm::map_to_vector(datum.items, [&](Value item) {
    return node.graph.unsqueeze(node.conform(item, getShape(datum.items.front()), rule), 0);
  });
  return OnnxValue::stack(node.graph.concat(rows, 0));
}

Value insertIntoStack(Node &node, Value stack, Value item, const Dim &position) {
  GraphBuilder &graph = node.graph;
  requireSameElementType({stack, item});
  Value row = graph.unsqueeze(item, 0);
  Shape shape = getShape(stack), rowShape = getShape(row);
  Dim length = shape.front();
  if (length == 0)
    return row;
  std::string rule = describeRule(node);
  // An empty stack has no say in the shape.
  for (auto [size, own] : llvm::drop_begin(llvm::zip(shape, rowShape)))
    if (!size.isStatic() || !own.isStatic()) {
      node.facts.requireEqual(length * size, length * own, rule);
      size = own;
    }
  stack = graph.rebind(stack, shape);
  shape.front() = 1;
  SmallVector<Value> parts = {node.conform(row, shape, rule)};
  if (position != 0)
    parts.insert(parts.begin(), graph.narrow(stack, 0, 0, position));
  if (position != length)
    parts.push_back(graph.narrow(stack, 0, position, length - position));
  return graph.concat(parts, 0);
}

OnnxValue append(Node &node, OnnxValue sequence, Value item) {
  if (Value stack = sequence.tensor)
    return OnnxValue::stack(insertIntoStack(node, stack, item, getShape(stack).front()));
  sequence.items.push_back(item);
  return sequence;
}

Value buildConcat(Node &node, ValueRange inputs, int64_t axis) {
  requireSameElementType(inputs);
  Shape shape = getShape(inputs.front());
  SmallVector<Value> pieces;
  for (Value input : inputs) {
    if (getRank(input) == int64_t(shape.size()))
      shape[axis] = getShape(input)[axis];
    Value piece = node.conform(input, shape, "the inputs' shapes must match off the axis");
    if (shape[axis] != 0)
      pieces.push_back(piece);
  }
  return pieces.empty() ? inputs.front() : node.graph.concat(pieces, axis);
}

} // namespace dropforge
