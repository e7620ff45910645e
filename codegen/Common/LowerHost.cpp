#include "codegen/Common/DimEmitter.h"
#include "codegen/Common/Kernels.h"
#include "dropforge/Codegen/Passes.h"
#include "dropforge/Codegen/Program.h"
#include "dropforge/abi.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"

namespace dropforge {

#define GEN_PASS_DEF_LOWERHOST
#include "dropforge/Codegen/Passes.h.inc"

namespace {

/// Builds the functions of `abi.h`. Fields are addressed by their offsets in that header.
class HostBuilder {
public:
  HostBuilder(ModuleOp module, func::FuncOp main)
      : builder(module.getLoc(), module.getContext()), module(module), main(main),
        symbols(getSymbols(main)), weights(main),
        slots(main->getAttrOfType<DimsAttr>(slotsAttrName).getDims()),
        pointer(LLVM::LLVMPointerType::get(module.getContext())), i64(builder.getI64Type()) {}

  /// Builds the `DfTask` that unpacks a kernel's arguments.
  void buildTask(func::FuncOp kernel) {
    ValueRange task =
        beginFunction(getTaskName(kernel.getName()), {pointer, pointer, i64, pointer}, {});
    loadSymbols(task[0]);
    ArrayRef<Type> types = kernel.getArgumentTypes();
    SmallVector<Value> arguments = {toIndex(task[2]), toMemRef(task[3], types[1])};
    for (const Dim &symbol : symbols)
      arguments.push_back(symbolValues.at(symbol.getAsAtom()->name));
    for (auto [position, type] : llvm::enumerate(types.drop_front(arguments.size())))
      arguments.push_back(toMemRef(load(pointer, task[1], 8 * position), type));
    func::CallOp::create(builder, kernel, arguments);
    func::ReturnOp::create(builder);
  }

  void buildPlan() {
    ValueRange plan = beginFunction(planFunctionName, {pointer, pointer, pointer}, i64);
    loadSymbols(plan[0]);
    size_t position = 0;
    for (Type type : main.getResultTypes())
      for (const Dim &size : getShape(type))
        store(emit(size), plan[1], 8 * position++);
    store(emitSlotOffsets().back(), plan[2], 0);

    Value firstFailure = constant(0);
    auto guards = llvm::to_vector(main.getOps<RequireOp>());
    for (size_t index = guards.size(); index-- > 0;) {
      using enum arith::CmpIPredicate;
      constexpr std::array predicates = {eq, ne, slt, sle};
      Value lhs = emit(guards[index].getLhs()), rhs = emit(guards[index].getRhs());
      Value holds = arith::CmpIOp::create(builder, predicates[size_t(guards[index].getPredicate())],
                                          lhs, rhs);
      firstFailure = arith::SelectOp::create(builder, holds, firstFailure, constant(index + 1));
    }
    func::ReturnOp::create(builder, firstFailure);
  }

  void buildRun() {
    call = beginFunction(runFunctionName, pointer, {})[0];
    loadSymbols(load(pointer, call, offsetof(DfCall, symbols)));
    Value arena = load(pointer, call, offsetof(DfCall, arena));
    for (Value offset : emitSlotOffsets())
      slotAddresses.push_back(advance(arena, offset));
    Value services = load(pointer, call, offsetof(DfCall, services));
    Value launchService = load(pointer, services, offsetof(DfServices, launch));

    unsigned mostBuffers = 0;
    for (LaunchOp launch : main.getOps<LaunchOp>())
      mostBuffers = std::max(mostBuffers, launch->getNumOperands() + launch->getNumResults());
    Value buffers = LLVM::AllocaOp::create(builder, pointer, pointer, constant(mostBuffers));

    SymbolTable kernels(module);
    for (auto [index, launch] : llvm::enumerate(main.getOps<LaunchOp>())) {
      SmallVector<Value> values = launch.getInputs();
      llvm::append_range(values, launch.getOutputs());
      for (auto [position, value] : llvm::enumerate(values))
        store(getAddress(getViewedValue(value)), buffers, 8 * position);
      Dim tasks =
          kernels.lookup(launch.getKernel())->getAttrOfType<DimsAttr>(tasksAttrName).getDims()[0];
      SmallVector<Value> operands = {launchService,   call,
                                     constant(index), getTaskAddress(launch.getKernel()),
                                     buffers,         emit(tasks)};
      auto type = LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(),
                                              {pointer, i64, pointer, pointer, i64});
      LLVM::CallOp::create(builder, type, operands);
    }
    func::ReturnOp::create(builder);
  }

private:
  static std::string getTaskName(StringRef kernel) { return (kernel + ".task").str(); }

  ValueRange beginFunction(StringRef name, TypeRange inputs, TypeRange results) {
    builder.setInsertionPointToEnd(module.getBody());
    auto function = func::FuncOp::create(builder, name, builder.getFunctionType(inputs, results));
    builder.setInsertionPointToStart(function.addEntryBlock());
    return function.getArguments();
  }

  Value getTaskAddress(StringRef kernel) {
    Value task = func::ConstantOp::create(
        builder, builder.getFunctionType({pointer, pointer, i64, pointer}, {}),
        getTaskName(kernel));
    return UnrealizedConversionCastOp::create(builder, pointer, task).getResult(0);
  }

  Value getAddress(Value buffer) {
    auto loadFromList = [&](size_t field, size_t position) {
      return load(pointer, load(pointer, call, field), 8 * position);
    };
    if (isa<KeyType>(buffer.getType()))
      return load(pointer, call, offsetof(DfCall, key));
    if (auto argument = dyn_cast<BlockArgument>(buffer))
      return loadFromList(offsetof(DfCall, inputs), argument.getArgNumber());
    if (auto weight = buffer.getDefiningOp<ConstantOp>())
      return advance(load(pointer, call, offsetof(DfCall, weights)),
                     constant(weights.offsets.lookup(weight.getValue())));
    auto place = cast<PlaceAttr>(
        buffer.getDefiningOp<LaunchOp>().getPlaces()[cast<OpResult>(buffer).getResultNumber()]);
    Value base = place.getStorage() == Storage::Slot
                     ? slotAddresses[place.getIndex()]
                     : loadFromList(offsetof(DfCall, outputs), place.getIndex());
    return advance(base, constant(place.getOffset()));
  }

  /// Where each slot starts, and then where the arena ends.
  SmallVector<Value> emitSlotOffsets() {
    SmallVector<Value> offsets = {constant(0)};
    for (const Dim &size : slots)
      offsets.push_back(arith::AddIOp::create(
          builder, offsets.back(), emit(ceilDiv(size, bufferAlignment) * bufferAlignment)));
    return offsets;
  }

  void loadSymbols(Value array) {
    for (auto [position, symbol] : llvm::enumerate(symbols))
      symbolValues[symbol.getAsAtom()->name] = toIndex(load(i64, array, 8 * position));
  }

  Value emit(const Dim &dim) {
    Value index =
        emitDim(builder, dim, [&](const Atom &symbol) { return symbolValues.at(symbol.name); });
    return builder.createOrFold<arith::IndexCastOp>(i64, index);
  }

  /// Kernels compute their own offsets, so the size that the descriptor gives is never read.
  Value toMemRef(Value address, Type type) {
    Location location = builder.getLoc();
    Value descriptor =
        MemRefDescriptor::pack(builder, location, converter, cast<MemRefType>(type),
                               {address, address, constant(0), constant(0), constant(1)});
    return UnrealizedConversionCastOp::create(builder, type, descriptor).getResult(0);
  }

  Value toIndex(Value value) {
    return arith::IndexCastOp::create(builder, builder.getIndexType(), value);
  }
  Value constant(uint64_t value) {
    return arith::ConstantIntOp::create(builder, i64, int64_t(value));
  }
  Value advance(Value address, Value bytes) {
    return builder.createOrFold<LLVM::GEPOp>(pointer, builder.getI8Type(), address,
                                             ValueRange(bytes));
  }
  Value load(Type type, Value address, size_t offset) {
    return LLVM::LoadOp::create(builder, type, advance(address, constant(offset)));
  }
  void store(Value value, Value address, size_t offset) {
    LLVM::StoreOp::create(builder, value, advance(address, constant(offset)));
  }

  ImplicitLocOpBuilder builder;
  LLVMTypeConverter converter{builder.getContext()};
  ModuleOp module;
  func::FuncOp main;
  SmallVector<Dim> symbols;
  WeightLayout weights;
  ArrayRef<Dim> slots;
  Type pointer, i64;

  // Of the function being built.
  llvm::StringMap<Value> symbolValues;
  Value call;
  SmallVector<Value> slotAddresses;
};

LogicalResult verifyReady(ModuleOp module, func::FuncOp main) {
  if (!main->hasAttr(slotsAttrName))
    return main.emitError("the memory is not planned; run --df-plan-memory first");
  SymbolTable kernels(module);
  for (Operation &op : main.getOps()) {
    auto launch = dyn_cast<LaunchOp>(op);
    if (launch ? !kernels.lookup(launch.getKernel())->hasAttr(tasksAttrName)
               : !isa<ConstantOp, RequireOp, func::ReturnOp>(op) && !isView(&op))
      return op.emitOpError("is not a launch of a generated kernel");
  }
  return success();
}

struct LowerHost : impl::LowerHostBase<LowerHost> {
  void runOnOperation() override {
    FailureOr<func::FuncOp> main = getMain(getOperation());
    if (failed(main) || failed(verifyReady(getOperation(), *main)))
      return signalPassFailure();
    HostBuilder host(getOperation(), *main);
    auto kernels =
        llvm::filter_to_vector(getOperation().getOps<func::FuncOp>(),
                               [](func::FuncOp op) { return op->hasAttr(tasksAttrName); });
    for (func::FuncOp kernel : kernels)
      host.buildTask(kernel);
    host.buildPlan();
    host.buildRun();
    for (func::FuncOp kernel : kernels)
      kernel->removeAttr(tasksAttrName);
    main->erase();
  }
};

} // namespace
} // namespace dropforge
