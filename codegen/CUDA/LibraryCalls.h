// Encodes a library call's op as its routine's struct of `abi.h`, in a module's host code.

#ifndef DROPFORGE_CODEGEN_CUDA_LIBRARYCALLS_H
#define DROPFORGE_CODEGEN_CUDA_LIBRARYCALLS_H

#include "codegen/Host/HostCode.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/abi.h"

#include <variant>

namespace dropforge {

/// The 8-byte words of one call: its struct, and after that any array to which the struct points.
class EncodedCall {
public:
  explicit EncodedCall(LibraryCallOp op);

  DfRoutine getRoutine() const { return routine; }
  size_t getStructBytes() const { return structBytes; }
  size_t getWordCount() const { return words.size(); }

  /// Emits the stores of all words to `destination`. `getAddress` gives a tensor's buffer.
  void store(HostCode &code, Value destination, function_ref<Value(Value)> getAddress) const;

private:
  /// A pointer to a later word of the same call.
  struct WordAddress {
    size_t position;
  };
  /// The address of a tensor's element.
  struct ElementAddress {
    Value tensor;
    Dim position;
  };
  using Word = std::variant<Dim, ElementAddress, WordAddress>;

  /// Starts a struct whose fields are all 0, or NULL.
  void begin(DfRoutine ownRoutine, size_t bytes);
  // Each setter takes the offset of a field in the struct.
  void setNumber(size_t field, const Dim &number) { words[field / 8] = number; }
  void setNumbers(size_t field, ArrayRef<Dim> numbers);
  void setDouble(size_t field, mlir::FloatAttr number);
  /// Leaves the field NULL if `tensor` is null.
  void setBuffer(size_t field, Value tensor);
  /// Points `field` at the first element of an operand's `view`, and gives the view's strides.
  ArrayRef<Dim> setView(size_t field, Value tensor, DimsAttr view);
  /// Appends an array of the addresses of `tensors`, and points the field at it.
  void setBufferArray(size_t field, ValueRange tensors);

  void encodeMatMul(CublasMatMulOp op);
  void encodeConv(DfRoutine ownRoutine, auto op, Value input, Value filter, Value output);
  void encodeAttention(DfRoutine ownRoutine, auto op);
  void encodeDropout(DfRoutine ownRoutine, auto op);
  void encodeRnn(DfRoutine ownRoutine, auto op, ValueRange weights);
  /// Sets the fields of a hidden state and, if `states` has one, of an LSTM's cell state.
  void setStates(size_t hiddenField, size_t cellField, ValueRange states);

  DfRoutine routine = DF_NO_ROUTINE;
  size_t structBytes = 0;
  std::vector<Word> words;
};

} // namespace dropforge

#endif
