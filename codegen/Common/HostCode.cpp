#include "codegen/Common/HostCode.h"

#include "codegen/Common/DimEmitter.h"
#include "dropforge/IR/Model.h"
#include "dropforge/abi.h"

namespace dropforge {

HostCode::HostCode(ModuleOp module)
    : ImplicitLocOpBuilder(module.getLoc(), module.getContext()),
      pointer(getType<LLVM::LLVMPointerType>()), i64(getI64Type()), module(module),
      symbols(getSymbols(module)) {
  for (auto [position, symbol] : llvm::enumerate(symbols))
    symbolOffsets[symbol.getAsAtom()->name] = 8 * position;
}

ValueRange HostCode::beginFunction(const Twine &name, TypeRange inputs, TypeRange results) {
  setInsertionPointToEnd(module.getBody());
  auto function = func::FuncOp::create(*this, name.str(), getFunctionType(inputs, results));
  setInsertionPointToStart(function.addEntryBlock());
  return function.getArguments();
}

void HostCode::useSymbols(Value array) {
  symbolArray = array;
  for (const Dim &symbol : symbols)
    if (StringRef name = symbol.getAsAtom()->name; !symbol.isLate())
      inputSizes[name] = load(i64, array, symbolOffsets.at(name));
}

void HostCode::useCall(Value address) {
  call = address;
  useSymbols(loadField(offsetof(DfCall, symbols)));
}

Value HostCode::constant(uint64_t value) {
  return arith::ConstantIntOp::create(*this, i64, int64_t(value));
}

Value HostCode::emit(const Dim &dim) {
  Value index = emitDim(*this, dim, [&](const Atom &symbol) -> Value {
    Value value = symbol.isLate() ? load(i64, symbolArray, symbolOffsets.at(symbol.name))
                                  : inputSizes.at(symbol.name);
    return arith::IndexCastOp::create(*this, getIndexType(), value);
  });
  return createOrFold<arith::IndexCastOp>(i64, index);
}

/// An input's sizes are bounded by memory, but a late size can be any number.
Value HostCode::emitBytes(Value tensor) {
  if (!isLate(getShape(tensor)))
    return emit(getByteSize(tensor));
  auto toFloat = [&](const Dim &dim) -> Value {
    return arith::UIToFPOp::create(*this, getF64Type(), emit(dim));
  };
  Value estimate = toFloat(getElementBytes(tensor.getType()));
  for (const Dim &size : getShape(tensor))
    estimate = arith::MulFOp::create(*this, estimate, toFloat(size));
  Value fits =
      arith::CmpFOp::create(*this, arith::CmpFPredicate::OLT, estimate, toFloat(int64_t(1) << 60));
  Value bytes = emit(getByteSize(tensor));
  return arith::SelectOp::create(*this, fits, bytes, constant(-1));
}

void HostCode::bind(const Dim &lateSymbol, Value value) {
  const Atom &symbol = *lateSymbol.getAsAtom();
  if (symbol.kind == Atom::LateSize)
    value = arith::MaxSIOp::create(*this, value, constant(0));
  store(value, symbolArray, symbolOffsets.at(symbol.name));
}

Value HostCode::advance(Value address, Value bytes) {
  return createOrFold<LLVM::GEPOp>(pointer, getI8Type(), address, ValueRange(bytes));
}

Value HostCode::load(Type type, Value address, size_t offset) {
  return LLVM::LoadOp::create(*this, type, advance(address, constant(offset)));
}

void HostCode::store(Value value, Value address, size_t offset) {
  LLVM::StoreOp::create(*this, value, advance(address, constant(offset)));
}

Value HostCode::callService(size_t field, ValueRange arguments, Type result) {
  SmallVector<Value> operands = {load(pointer, loadField(offsetof(DfCall, services)), field), call};
  llvm::append_range(operands, arguments);
  auto types = llvm::to_vector(ValueRange(operands).drop_front().getTypes());
  auto type = LLVM::LLVMFunctionType::get(result ? result : getType<LLVM::LLVMVoidType>(), types);
  return LLVM::CallOp::create(*this, type, operands).getResult();
}

} // namespace dropforge
