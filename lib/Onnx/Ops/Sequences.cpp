// Converters for sequences and optionals. Neither exists in the dialect: OnnxValue.h says how they
// are represented during import.

#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/StackedSequence.h"
#include "lib/Onnx/Ops/Slicing.h"

namespace dropforge {
namespace {

const OnnxValue &getSequence(Node &node) {
  const OnnxValue &value = node.getInputValues().front();
  if (!value.isSequence())
    refuse("{0} must be a sequence, but is {1}", quote(node.getInputName(0)), value.describe());
  return value;
}

Dim getLength(const OnnxValue &sequence) {
  return sequence.tensor ? getShape(sequence.tensor).front() : int64_t(sequence.items.size());
}

/// Reads the position in the sequence that `input` gives, and counts it from the start. `last` is
/// the highest valid position, and the default.
Dim readPosition(Node &node, size_t input, const Dim &last) {
  Dim length = getLength(getSequence(node)),
      given = node.hasInput(input) ? node.getDimInput(input) : last;
  std::string rule = "position " + given.str() + " must lie in a sequence of " + length.str();
  Dim position = node.facts.requireSize(
      given + node.facts.min(node.facts.max(0 - given, 0), 1) * length, rule);
  node.facts.requireLessOrEqual(position, last, rule);
  return position;
}

/// Returns the node's sequence as one stacked tensor.
Value getStack(Node &node) {
  Value stack = toStack(node, getSequence(node)).tensor;
  if (!stack)
    refuse("{0} must not be empty", quote(node.getInputName(0)));
  return stack;
}

Outputs convertSequenceEmpty(Node &) { return OnnxValue::list({}); }

Outputs convertSequenceConstruct(Node &node) {
  requireSameElementType(node.getInputs());
  return OnnxValue::list(node.getInputs());
}

Outputs convertSequenceLength(Node &node) {
  return node.graph.dims(getLength(getSequence(node)), {}, node.graph.builder.getI64Type());
}

Outputs convertSequenceAt(Node &node) {
  const OnnxValue &sequence = getSequence(node);
  Dim position = readPosition(node, 1, getLength(sequence) - 1);
  if (sequence.kind == OnnxValue::List && position.isStatic())
    return node.facts.resolve(sequence.items[position.getConstantTerm()]);
  return node.graph.pick(getStack(node), 0, position);
}

Outputs convertSequenceInsert(Node &node) {
  OnnxValue sequence = getSequence(node);
  Dim position = readPosition(node, 2, getLength(sequence));
  if (sequence.kind == OnnxValue::Stack || (!position.isStatic() && !sequence.items.empty()))
    return OnnxValue::stack(insertIntoStack(node, getStack(node), node.getInput(1), position));
  sequence.items.insert(sequence.items.begin() + position.getStatic().value_or(0),
                        node.getInput(1));
  requireSameElementType(sequence.items);
  return sequence;
}

Outputs convertSequenceErase(Node &node) {
  GraphBuilder &graph = node.graph;
  OnnxValue sequence = getSequence(node);
  Dim last = getLength(sequence) - 1, position = readPosition(node, 1, last);
  if (sequence.kind == OnnxValue::List && position.isStatic()) {
    sequence.items.erase(sequence.items.begin() + position.getConstantTerm());
    return sequence;
  }
  Value kept = graph.iota(last, 0);
  Value isAfter = graph.compare(Predicate::Le, graph.splatSize(position, kept), kept);
  return OnnxValue::stack(
      graph.gather(getStack(node), graph.add(kept, graph.toIndices(isAfter)), 0));
}

Outputs convertConcatFromSequence(Node &node) {
  GraphBuilder &graph = node.graph;
  ArrayRef<Value> items = getSequence(node).items;
  if (!node.getInt("new_axis") && !items.empty())
    return buildConcat(node, items, node.getAxis(getRank(items.front())));
  Value stack = getStack(node);
  int64_t axis = node.getAxis(getRank(stack) - !node.getInt("new_axis"));
  stack = graph.moveAxis(stack, 0, axis);
  if (node.getInt("new_axis"))
    return stack;
  Shape shape = getShape(stack);
  shape[axis + 1] = shape[axis] * shape[axis + 1];
  shape.erase(shape.begin() + axis);
  return graph.reshape(stack, shape);
}

Outputs convertOptional(Node &node) {
  return node.hasInput(0) ? node.getInputValues().front() : OnnxValue();
}

Outputs convertOptionalHasElement(Node &node) {
  return node.graph.scalar(node.hasInput(0), node.graph.builder.getI1Type());
}

Outputs convertOptionalGetElement(Node &node) {
  if (!node.hasInput(0))
    refuse("{0} is empty", quote(node.getInputName(0)));
  return node.getInputValues().front();
}

} // namespace

void registerSequenceOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"ConcatFromSequence", convertConcatFromSequence},
      {"Optional", convertOptional},
      {"OptionalGetElement", convertOptionalGetElement},
      {"OptionalHasElement", convertOptionalHasElement},
      {"SequenceAt", convertSequenceAt},
      {"SequenceConstruct", convertSequenceConstruct},
      {"SequenceEmpty", convertSequenceEmpty},
      {"SequenceErase", convertSequenceErase},
      {"SequenceInsert", convertSequenceInsert},
      {"SequenceLength", convertSequenceLength},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
