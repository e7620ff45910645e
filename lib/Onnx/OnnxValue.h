// The importer's representation of an ONNX value: a tensor, a sequence or an optional.

#ifndef DROPFORGE_LIB_ONNX_ONNXVALUE_H
#define DROPFORGE_LIB_ONNX_ONNXVALUE_H

#include "dropforge/IR/Support.h"
#include "dropforge/IR/Types.h"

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
    /// Any other sequence. Its items have one rank, and lie along the first axis of `tensor`, as
    /// Ops/Shared/RaggedAxes.h describes.
    Stack,
  };

  OnnxValue(Value tensor = nullptr) : kind(tensor ? Tensor : Absent), tensor(tensor) {}
  static OnnxValue list(ArrayRef<Value> items) { return {List, nullptr, items}; }
  static OnnxValue stack(Value tensor, Value sizes = nullptr, ArrayRef<int64_t> raggedAxes = {}) {
    OnnxValue value(Stack, tensor, {});
    value.sizes = sizes;
    value.raggedAxes.assign(raggedAxes);
    return value;
  }

  bool isSequence() const { return kind == List || kind == Stack; }
  /// The kind, in words for a message.
  const char *describe() const {
    return isSequence() ? "a sequence" : kind == Tensor ? "a tensor" : "an empty optional";
  }
  /// A sequence's number of items.
  Dim getLength() const {
    return tensor ? getShape(sizes ? sizes : tensor).front() : int64_t(items.size());
  }
  /// The rank of a stack's items.
  int64_t getItemRank() const { return getRank(tensor) - 1 + int64_t(raggedAxes.size()); }

  /// The fields that hold the IR values which represent it.
  SmallVector<Value *> getPlaces() {
    SmallVector<Value *> places(llvm::make_pointer_range(items));
    llvm::copy_if(std::array{&tensor, &sizes}, std::back_inserter(places),
                  [](const Value *place) { return bool(*place); });
    return places;
  }
  SmallVector<Value> getValues() {
    return llvm::map_to_vector(getPlaces(), [](Value *place) { return *place; });
  }

  Kind kind;
  Value tensor;
  SmallVector<Value, 0> items;
  /// For a stack: the axes on which its items may differ in size, in ascending order.
  SmallVector<int64_t, 0> raggedAxes;
  /// If there are such axes: each item's sizes on them, as a row of this `i64` matrix.
  Value sizes;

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
