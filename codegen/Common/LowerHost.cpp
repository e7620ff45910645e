#include "codegen/Common/DimEmitter.h"
#include "codegen/Common/Kernels.h"
#include "codegen/Common/Tasks.h"
#include "dropforge/Codegen/Passes.h"
#include "dropforge/Codegen/Program.h"
#include "dropforge/abi.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace dropforge {

#define GEN_PASS_DEF_LOWERHOST
#include "dropforge/Codegen/Passes.h.inc"

namespace {

/// Builds the functions of `abi.h`. Fields are addressed by their offsets in that header.
class HostBuilder {
public:
  HostBuilder(ModuleOp module, bool isGpu)
      : builder(module.getLoc(), module.getContext()), module(module), functions(module),
        symbols(getSymbols(module)), weights(module), state(module), isGpu(isGpu),
        pointer(LLVM::LLVMPointerType::get(module.getContext())), i64(builder.getI64Type()) {
    for (Operation *launch : getLaunches(module)) {
      launchNumbers.try_emplace(launch, launchNumbers.size());
      size_t words = launch->getNumOperands() + launch->getNumResults();
      if (auto routine = dyn_cast<CallOp>(launch))
        words += encodeParameters(routine).size();
      mostWords = std::max(mostWords, words);
    }
  }

  void buildPlan(func::FuncOp entry) {
    ValueRange plan = beginFunction(planPrefix + entry.getName(), {pointer, pointer, pointer}, i64);
    loadSymbols(plan[0]);
    size_t position = 0;
    for (const Result &result : getResults(entry))
      for (const Dim &size : result.getState() ? Shape() : getShape(result.value))
        store(emit(size), plan[1], 8 * position++);
    store(emitArenaSize(entry), plan[2], 0);

    Value firstFailure = constant(0);
    auto guards = llvm::to_vector(entry.getOps<RequireOp>());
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

  void buildRun(func::FuncOp entry) {
    call = beginFunction(runPrefix + entry.getName(), pointer, {})[0];
    loadSymbols(load(pointer, call, offsetof(DfCall, symbols)));
    buffers = LLVM::AllocaOp::create(builder, pointer, pointer, constant(mostWords));
    auto loadFromList = [&](size_t field, size_t position) {
      return load(pointer, load(pointer, call, field), 8 * position);
    };
    Frame frame;
    for (BlockArgument argument : entry.getArguments())
      frame.inputs.push_back(isa<KeyType>(argument.getType())
                                 ? load(pointer, call, offsetof(DfCall, key))
                                 : loadFromList(offsetof(DfCall, inputs), argument.getArgNumber()));
    for (size_t next = 0; const Result &result : getResults(entry))
      frame.outputs.push_back(result.getState() ? getAddress(result.getState())
                                                : loadFromList(offsetof(DfCall, outputs), next++));
    emitBody(entry, frame, load(pointer, call, offsetof(DfCall, arena)));
    func::ReturnOp::create(builder);
  }

private:
  /// The addresses that one call of a function works with.
  struct Frame {
    SmallVector<Value> inputs, outputs;
    SmallVector<Value> slots; ///< And then where they end, which is where a repeated step's begin.
  };

  void emitBody(func::FuncOp function, Frame frame, Value arena) {
    for (Value offset : emitSlotOffsets(function))
      frame.slots.push_back(advance(arena, offset));
    for (Operation &op : function.getOps()) {
      if (auto launch = dyn_cast<LaunchOp>(op))
        emitLaunch(launch, frame);
      else if (auto routine = dyn_cast<CallOp>(op))
        emitCall(routine, frame);
      else if (auto repeat = dyn_cast<RepeatOp>(op))
        emitRepeat(repeat, frame);
    }
  }

  static Shape encodeParameters(CallOp op) {
    Shape values;
    for (NamedAttribute parameter : op.getParameters())
      values.append(CallOp::encode(parameter.getValue()));
    return values;
  }

  /// Returns where the list ends.
  Value listBuffers(Operation *op, const Frame &frame) {
    SmallVector<Value> values = op->getOperands();
    llvm::append_range(values, op->getResults());
    for (auto [position, value] : llvm::enumerate(values))
      store(getAddress(value, frame), buffers, 8 * position);
    return advance(buffers, constant(8 * values.size()));
  }

  void callService(size_t field, Operation *op, ArrayRef<Value> arguments) {
    Value services = load(pointer, call, offsetof(DfCall, services));
    SmallVector<Value> operands = {load(pointer, services, field), call,
                                   constant(launchNumbers.at(op))};
    llvm::append_range(operands, arguments);
    auto types = llvm::to_vector(ValueRange(operands).drop_front().getTypes());
    LLVM::CallOp::create(builder,
                         LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(), types),
                         operands);
  }

  void emitLaunch(LaunchOp launch, const Frame &frame) {
    listBuffers(launch, frame);
    Dim tasks =
        functions.lookup(launch.getKernel())->getAttrOfType<DimsAttr>(tasksAttrName).getDims()[0];
    Value task =
        isGpu ? LLVM::ZeroOp::create(builder, pointer) : getTaskAddress(launch.getKernel());
    callService(offsetof(DfServices, launch), launch, {task, buffers, emit(tasks)});
  }

  void emitCall(CallOp op, const Frame &frame) {
    Value values = listBuffers(op, frame);
    for (auto [position, value] : llvm::enumerate(encodeParameters(op)))
      store(emit(value), values, 8 * position);
    callService(offsetof(DfServices, call), op, {buffers, values});
  }

  /// A step writes into the stacks, and finds its carried values where the last one wrote them.
  void emitRepeat(RepeatOp repeat, const Frame &frame) {
    auto step = functions.lookup<func::FuncOp>(repeat.getStep());
    auto getAddresses = [&](ValueRange values) {
      return llvm::map_to_vector(values, [&](Value value) { return getAddress(value, frame); });
    };
    SmallVector<Value> inputs = getAddresses(repeat.getInputs()),
                       stacks = getAddresses(repeat.getOutputs());
    Dim steps = getShape(repeat.getResult(0)).front();
    size_t carried = repeat.getCarried();
    auto buildStep = [&](OpBuilder &, Location, Value number, ValueRange previous) {
      if (repeat.getReverse())
        number = arith::SubIOp::create(builder, emit(steps - 1), number);
      auto index = [&](Value stack, Value item) {
        return advance(stack, arith::MulIOp::create(builder, number, emit(getByteSize(item))));
      };
      Frame own = {inputs, {}, {}};
      llvm::copy(previous, own.inputs.begin());
      for (size_t position : llvm::seq<size_t>(carried, inputs.size() - repeat.getShared()))
        own.inputs[position] = index(inputs[position], step.getArgument(position));
      for (auto [stack, item] : llvm::zip(stacks, step.front().getTerminator()->getOperands()))
        own.outputs.push_back(index(stack, item));
      emitBody(step, own, frame.slots.back());
      scf::YieldOp::create(builder, ArrayRef(own.outputs).take_front(carried));
    };
    Value first = constant(0), end = emit(steps);
    scf::ForOp::create(builder, first, end, constant(1), ArrayRef(inputs).take_front(carried),
                       buildStep);
  }

  ValueRange beginFunction(const Twine &name, TypeRange inputs, TypeRange results) {
    builder.setInsertionPointToEnd(module.getBody());
    auto function =
        func::FuncOp::create(builder, name.str(), builder.getFunctionType(inputs, results));
    builder.setInsertionPointToStart(function.addEntryBlock());
    return function.getArguments();
  }

  Value getTaskAddress(StringRef kernel) {
    Value task = func::ConstantOp::create(
        builder, builder.getFunctionType({pointer, pointer, i64, pointer}, {}),
        getTaskName(kernel));
    return UnrealizedConversionCastOp::create(builder, pointer, task).getResult(0);
  }

  Value getAddress(StateAttr buffer) {
    static_assert(size_t(Role::Fresh) == DF_FRESH && size_t(Role::Setting) == DF_SETTING);
    Value roles = load(pointer, call, offsetof(DfCall, state));
    return load(pointer, load(pointer, roles, 8 * size_t(buffer.getRole())),
                8 * state.getIndex(buffer));
  }

  Value getAddress(Value value, const Frame &frame) {
    Value buffer = getViewedValue(value);
    if (auto argument = dyn_cast<BlockArgument>(buffer))
      return frame.inputs[argument.getArgNumber()];
    if (auto read = buffer.getDefiningOp<ReadOp>())
      return getAddress(read.getState());
    if (auto weight = buffer.getDefiningOp<ConstantOp>())
      return advance(load(pointer, call, offsetof(DfCall, weights)),
                     constant(weights.getOffset(weight.getValue())));
    PlaceAttr place = getPlace(cast<OpResult>(buffer));
    return advance(
        (place.getStorage() == Storage::Slot ? frame.slots : frame.outputs)[place.getIndex()],
        constant(place.getOffset()));
  }

  /// Where each slot starts, and then where the last ends.
  SmallVector<Value> emitSlotOffsets(func::FuncOp function) {
    SmallVector<Value> offsets = {constant(0)};
    for (const Dim &size : function->getAttrOfType<DimsAttr>(slotsAttrName).getDims())
      offsets.push_back(arith::AddIOp::create(
          builder, offsets.back(), emit(ceilDiv(size, bufferAlignment) * bufferAlignment)));
    return offsets;
  }

  Value emitArenaSize(func::FuncOp function) {
    Value ofSteps = constant(0);
    for (RepeatOp repeat : function.getOps<RepeatOp>())
      ofSteps = arith::MaxSIOp::create(
          builder, ofSteps, emitArenaSize(functions.lookup<func::FuncOp>(repeat.getStep())));
    return builder.createOrFold<arith::AddIOp>(emitSlotOffsets(function).back(), ofSteps);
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
  ModuleOp module;
  SymbolTable functions;
  SmallVector<Dim> symbols;
  WeightLayout weights;
  StateLayout state;
  bool isGpu;
  DenseMap<Operation *, size_t> launchNumbers;
  size_t mostWords = 0;
  Type pointer, i64;

  // Of the function being built.
  llvm::StringMap<Value> symbolValues;
  Value call, buffers;
};

bool isKernel(Operation *function) { return function->hasAttr(tasksAttrName); }

LogicalResult verifyReady(func::FuncOp function, SymbolTable &functions) {
  if (!function->hasAttr(slotsAttrName))
    return function.emitError("the memory is not planned; run --df-plan-memory first");
  for (Operation &op : function.getOps()) {
    auto launch = dyn_cast<LaunchOp>(op);
    if (launch ? !isKernel(functions.lookup(launch.getKernel()))
               : !isa<CallOp, ConstantOp, ReadOp, RepeatOp, RequireOp, func::ReturnOp>(op) &&
                     !isView(&op))
      return op.emitOpError("is not a launch of a generated kernel");
  }
  return success();
}

struct LowerHost : impl::LowerHostBase<LowerHost> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(getMain(module)))
      return signalPassFailure();
    SymbolTable functions(module);
    SmallVector<func::FuncOp> kernels, entries = getEntryPoints(module);
    SmallVector<Operation *> lowered;
    for (Operation &op : *module.getBody()) {
      auto function = dyn_cast<func::FuncOp>(op);
      if (function && isKernel(function))
        kernels.push_back(function);
      else if (function && failed(verifyReady(function, functions)))
        return signalPassFailure();
      else if (isa<func::FuncOp, TrainingOp, VariableOp>(op))
        lowered.push_back(&op);
    }

    size_t symbolCount = getSymbols(module).size();
    HostBuilder host(module, isGpu);
    if (!isGpu)
      buildCpuTasks(kernels, symbolCount);
    for (func::FuncOp entry : entries) {
      host.buildPlan(entry);
      host.buildRun(entry);
    }
    for (func::FuncOp kernel : kernels)
      kernel->removeAttr(tasksAttrName);
    for (Operation *op : lowered)
      op->erase();
    if (isGpu)
      buildGpuTasks(module, kernels, symbolCount);
  }
};

} // namespace
} // namespace dropforge
