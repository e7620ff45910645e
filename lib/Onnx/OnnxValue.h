// What a name in a graph stands for.

#ifndef DROPFORGE_LIB_ONNX_ONNXVALUE_H
#define DROPFORGE_LIB_ONNX_ONNXVALUE_H

#include "dropforge/IR/Support.h"
#include "mlir/IR/Value.h"

namespace dropforge {

/// The dialect has only tensors, so sequences and optionals are resolved at import. An optional is
/// its content, or is absent, as an omitted input is.
struct OnnxValue {
  enum Kind : uint8_t {
    Absent,
    Tensor,
    List,  ///< A sequence of a static length.
    Stack, ///< Any other sequence. Its tensors have one shape, and lie along a new first axis.
  };

  OnnxValue(Value tensor = nullptr) : kind(tensor ? Tensor : Absent), tensor(tensor) {}
  static OnnxValue list(ArrayRef<Value> items) { return {List, nullptr, items}; }
  static OnnxValue stack(Value tensor) { return {Stack, tensor, {}}; }

  bool isSequence() const { return kind == List || kind == Stack; }
  const char *describe() const {
    return isSequence() ? "a sequence" : kind == Tensor ? "a tensor" : "an empty optional";
  }
  /// All that it holds.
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

/// A converter returns one datum for each output. A single one converts to this implicitly.
struct Outputs : SmallVector<OnnxValue, 2> {
  using SmallVector::SmallVector;
  Outputs(OnnxValue datum) : SmallVector({std::move(datum)}) {}
  Outputs(Value value) : Outputs(OnnxValue(value)) {}
};

} // namespace dropforge

#endif
