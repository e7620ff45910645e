#include "lib/Onnx/Ops/Shared/StackedSequence.h"

namespace dropforge {

/// The model's inputs which, as constants, would make the sequence's length and positions static.
static std::vector<std::string> findDecidingInputs(Node &node) {
  llvm::SetVector<StringRef> names(llvm::from_range, node.state.unrollingInputs);
  for (const OnnxValue &input : node.getInputValues())
    if (input.kind == OnnxValue::Tensor && isInteger(input.tensor.getType()) &&
        getElementCount(input.tensor) == 1)
      names.insert_range(node.state.importer.findSources(input.tensor));
  return std::vector<std::string>(names.begin(), names.end());
}

/// Calls `check` with the rule that a stack's tensors have one shape. A sequence of static length
/// has no such rule, so a fix-it names the inputs that would make it one: in the refusal if the
/// shapes are known to differ, and in a remark if only a run can tell.
static void requireOneShape(Node &node, function_ref<void(const std::string &rule)> check) {
  std::string rule =
      "the tensors of a sequence whose length or position depends on the run must have one shape";
  FixIt fix(OptionId::constants, findDecidingInputs(node));
  if (fix.values.empty())
    return check(rule);
  try {
    check(rule + ", unless the model is compiled with a constant for " +
          llvm::join(llvm::map_range(fix.values, quote), ", "));
  } catch (const Refusal &refusal) {
    refuse(DiagnosticCode::NeedsConstant, "{0}; use {1}", refusal.what(), fix);
  }
  emitRemark(node.graph.location)
      << DiagnosticCode::UniformSequence
      << "each run checks that the sequence's tensors have one shape; if they may differ, use "
      << fix;
}

OnnxValue toStack(Node &node, const OnnxValue &value) {
  if (value.items.empty())
    return value;
  requireSameElementType(value.items);
  Shape shape = getShape(value.items.front());
  SmallVector<Value> rows;
  for (Value item : value.items) {
    if (getShape(item) != shape)
      requireOneShape(node, [&](auto &rule) { item = node.requireShape(item, shape, rule); });
    rows.push_back(node.graph.unsqueeze(item, 0));
  }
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
  if (!llvm::equal(llvm::drop_begin(shape), llvm::drop_begin(rowShape)))
    requireOneShape(node, [&](const std::string &rule) {
      // A stack that is empty at run time accepts an item of any shape. Multiplying both sizes by
      // its length makes the shape check pass in that case.
      for (auto [size, own] : llvm::drop_begin(llvm::zip(shape, rowShape)))
        if (!size.isStatic() || !own.isStatic()) {
          node.facts.requireEqual(length * size, length * own, rule);
          size = own;
        }
      stack = graph.rebind(stack, shape);
      shape.front() = 1;
      row = node.requireShape(row, shape, rule);
    });
  SmallVector<Value> parts = {row};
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

} // namespace dropforge
