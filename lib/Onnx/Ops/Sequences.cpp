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

/// Reads the position in the sequence that `input` gives, and counts it from the start. `last` is
/// the highest valid position, and the default.
Dim readPosition(Node &node, size_t input, const Dim &last) {
  Dim length = getSequence(node).getLength(),
      given = node.hasInput(input) ? node.getDimInput(input) : last;
  std::string rule = "position " + given.str() + " must lie in a sequence of " + length.str();
  Dim position = node.facts.requireSize(
      given + node.facts.min(node.facts.max(0 - given, 0), 1) * length, rule);
  node.facts.requireLessOrEqual(position, last, rule);
  return position;
}

/// Returns the node's sequence as a stack.
OnnxValue getStack(Node &node) {
  OnnxValue stack = toStack(node, getSequence(node));
  if (!stack.tensor)
    refuse("{0} must not be empty", quote(node.getInputName(0)));
  return stack;
}

Outputs convertSequenceEmpty(Node &) { return OnnxValue::list({}); }

Outputs convertSequenceConstruct(Node &node) {
  requireSameElementType(node.getInputs());
  return OnnxValue::list(node.getInputs());
}

Outputs convertSequenceLength(Node &node) {
  return node.graph.dims(getSequence(node).getLength(), {}, node.graph.builder.getI64Type());
}

Outputs convertSequenceAt(Node &node) {
  const OnnxValue &sequence = getSequence(node);
  Dim position = readPosition(node, 1, sequence.getLength() - 1);
  if (sequence.kind == OnnxValue::List && position.isStatic())
    return node.facts.resolve(sequence.items[position.getConstantTerm()]);
  return getItem(node, getStack(node), position);
}

Outputs convertSequenceInsert(Node &node) {
  OnnxValue sequence = getSequence(node);
  Dim position = readPosition(node, 2, sequence.getLength());
  if (sequence.kind == OnnxValue::Stack || (!position.isStatic() && !sequence.items.empty()))
    return insertItem(node, getStack(node), node.getInput(1), position);
  sequence.items.insert(sequence.items.begin() + position.getStatic().value_or(0),
                        node.getInput(1));
  requireSameElementType(sequence.items);
  return sequence;
}

Outputs convertSequenceErase(Node &node) {
  OnnxValue sequence = getSequence(node);
  Dim last = sequence.getLength() - 1, position = readPosition(node, 1, last);
  if (sequence.kind == OnnxValue::List && position.isStatic()) {
    sequence.items.erase(sequence.items.begin() + position.getConstantTerm());
    return sequence;
  }
  return eraseItem(node, getStack(node), position);
}

Outputs convertConcatFromSequence(Node &node) {
  ArrayRef<Value> items = getSequence(node).items;
  bool addsAxis = node.getInt("new_axis");
  if (!items.empty()) {
    int64_t axis = node.getAxis(getRank(items.front()) + addsAxis);
    if (!addsAxis)
      return buildConcat(node, items, axis);
    auto toRow = [&](Value item) { return node.graph.unsqueeze(item, 0); };
    return node.graph.moveAxis(buildConcat(node, llvm::map_to_vector(items, toRow), 0), 0, axis);
  }
  OnnxValue stack = getStack(node);
  int64_t axis = node.getAxis(stack.getItemRank() + addsAxis);
  return addsAxis ? node.graph.moveAxis(stackItems(node, stack), 0, axis)
                  : concatItems(node, stack, axis);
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
