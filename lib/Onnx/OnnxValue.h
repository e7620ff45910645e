// The importer's representation of an ONNX value: a tensor, a sequence or an optional.

#ifndef DROPFORGE_LIB_ONNX_ONNXVALUE_H
#define DROPFORGE_LIB_ONNX_ONNXVALUE_H

#include "dropforge/IR/Support.h"
#include "mlir/IR/Value.h"

namespace dropforge {

/// What a name in an ONNX graph stands for. The dialect has only tensors, so sequences and
/// optionals are resolved during import. An optional is represented by its content, or is `Absent`.
struct OnnxValue {
  enum Kind : uint8_t {
    /// An omitted input, or an empty optional.
    Absent,
    /// A tensor, in `tensor`.
    Tensor,
    /// A sequence whose length is known at compile time, in `items`. Their shapes may differ.
    List,
    /// Any other sequence. Its items have one shape, and lie along the first axis of `tensor`.
    Stack,
  };

  OnnxValue(Value tensor = nullptr) : kind(tensor ? Tensor : Absent), tensor(tensor) {}
  static OnnxValue list(ArrayRef<Value> items) { return {List, nullptr, items}; }
  static OnnxValue stack(Value tensor) { return {Stack, tensor, {}}; }

  bool isSequence() const { return kind == List || kind == Stack; }
  /// The kind, in words for a message.
  const char *describe() const {
    return isSequence() ? "a sequence" : kind == Tensor ? "a tensor" : "an empty optional";
  }
  /// The IR values that represent it: `tensor`, the `items`, or none.
  MutableArrayRef<Value> getValues() {
    return tensor ? MutableArrayRef(tensor) : MutableArrayRef(items);
  }

  Kind kind;
  Value tensor;
  SmallVector<Value, 0> items;

private:
  OnnxValue(Kind kind, Value tensor, ArrayRef<Value> items)
      : kind(kind), tensor(tensor), items(items) {}
};

/// What a converter returns: one value for each output of its node. A single value converts to this
/// implicitly.
struct Outputs : SmallVector<OnnxValue, 2> {
  using SmallVector::SmallVector;
  Outputs(OnnxValue value) : SmallVector({std::move(value)}) {}
  Outputs(Value value) : Outputs(OnnxValue(value)) {}
};

} // namespace dropforge

#endif
