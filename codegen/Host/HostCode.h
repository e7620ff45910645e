// The words of host code: integers, addresses, symbols and calls to the runtime.

#ifndef DROPFORGE_CODEGEN_HOST_HOSTCODE_H
#define DROPFORGE_CODEGEN_HOST_HOSTCODE_H

#include "codegen/Dialects.h"
#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// Integers are `i64`. The fields of `abi.h` are addressed by their offsets in that header.
class HostCode : public ImplicitLocOpBuilder {
public:
  explicit HostCode(ModuleOp module);

  /// Starts a function at the end of the module, and gives its arguments.
  ValueRange beginFunction(const Twine &name, TypeRange inputs, TypeRange results);
  void useSymbols(Value array);
  /// Takes the symbols and the services from a `DfCall`.
  void useCall(Value address);

  Value constant(uint64_t value);
  Value emit(const Dim &dim);
  /// The size of a tensor. It is -1 if a late one overflows.
  Value emitBytes(Value tensor);
  /// `value`, or -1 if one of the `amounts` is beyond any machine, and may have overflowed.
  Value unlessEnormous(Value value, ArrayRef<Dim> amounts);
  void bind(const Dim &dataDependentSymbol, Value value);

  Value advance(Value address, Value bytes);
  Value load(Type type, Value address, size_t offset);
  void store(Value value, Value address, size_t offset);
  /// A pointer in the `DfCall`.
  Value loadField(size_t field) { return load(pointer, call, field); }

  /// Calls a field of `DfServices`. `result` is null for one that gives nothing.
  Value callService(size_t field, ValueRange arguments, Type result = nullptr);

  const Type pointer, i64;

private:
  /// In floating point, which does not wrap around.
  Value estimate(const Dim &dim);

  ModuleOp module;
  SmallVector<Dim> symbols;
  llvm::StringMap<size_t> symbolOffsets;
  // Of the function being built.
  llvm::StringMap<Value> inputSizes;
  Value call, symbolArray;
};

} // namespace dropforge

#endif
