#include "codegen/Host/HostFunctions.h"

#include "codegen/Host/HostCode.h"
#include "codegen/Host/Tasks.h"
#include "codegen/KernelInfo.h"
#include "dropforge/Codegen/Program.h"
#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/abi.h"

namespace dropforge {
namespace {

using Values = SmallVector<Value>;

Shape encodeParameters(LibraryCallOp op) {
  Shape values;
  for (NamedAttribute parameter : op.getParameters())
    values.append(LibraryCallOp::encode(parameter.getValue()));
  return values;
}

/// Whether `plan` checks it, before any kernel runs.
bool isCheckedOnEntry(RequireOp guard) {
  return cast<func::FuncOp>(guard->getParentOp()).isPublic() &&
         !isDataDependent(guard.getSides().getDims());
}

ValueRange getReturned(func::FuncOp function) {
  return function.front().getTerminator()->getOperands();
}

class HostBuilder {
public:
  HostBuilder(ModuleOp module, const LowerHostOptions &options)
      : code(module), functions(module), weights(module), state(module), options(options),
        isGpu(getTarget(module).isGpu()) {
    module.walk([&](RequireOp guard) { guardNumbers.try_emplace(guard, guardNumbers.size()); });
    for (Operation *launch : getLaunches(module)) {
      launchNumbers.try_emplace(launch, launchNumbers.size());
      size_t count = launch->getNumOperands() + launch->getNumResults();
      if (auto routine = dyn_cast<LibraryCallOp>(launch))
        count += encodeParameters(routine).size();
      else if (options.guardPages)
        count *= 2;
      mostWords = std::max(mostWords, count);
    }
  }

  void buildPlan(func::FuncOp entry) {
    ValueRange plan = code.beginFunction(planPrefix + entry.getName(),
                                         {code.pointer, code.pointer, code.pointer}, code.i64);
    code.useSymbols(plan[0]);
    size_t position = 0;
    for (const Result &result : getResults(entry))
      for (const Dim &size : result.getState() ? Shape() : getShape(result.value))
        code.store(code.emit(size.isDataDependent() ? 0 : size), plan[1], 8 * position++);
    std::set<Dim> amounts;
    collectAmounts(entry, amounts);
    code.store(code.unlessEnormous(emitArenaSize(entry), llvm::to_vector(amounts)), plan[2], 0);

    Value firstFailure = code.constant(0);
    auto guards = llvm::filter_to_vector(entry.getOps<RequireOp>(), isCheckedOnEntry);
    for (RequireOp guard : llvm::reverse(guards)) {
      Value holds = emitComparison(guard);
      firstFailure = arith::SelectOp::create(code, holds, firstFailure,
                                             code.constant(guardNumbers.at(guard) + 1));
    }
    func::ReturnOp::create(code, firstFailure);
  }

  void buildRun(func::FuncOp entry) {
    code.useCall(code.beginFunction(runPrefix + entry.getName(), code.pointer, {})[0]);
    for (Value result : getReturned(entry))
      mostWords = std::max<size_t>(mostWords, getRank(result));
    words = LLVM::AllocaOp::create(code, code.pointer, code.pointer, code.constant(mostWords));
    blockCount = 0;
    auto loadFromList = [&](size_t field, size_t position) {
      return code.load(code.pointer, code.loadField(field), 8 * position);
    };
    Values inputs;
    for (BlockArgument argument : entry.getArguments())
      inputs.push_back(isa<KeyType>(argument.getType())
                           ? code.loadField(offsetof(DfCall, key))
                           : loadFromList(offsetof(DfCall, inputs), argument.getArgNumber()));
    SmallVector<Result> results = getResults(entry);
    SmallVector<size_t> outputNumbers = {0};
    for (const Result &result : results)
      outputNumbers.push_back(outputNumbers.back() + !result.getState());
    auto placeOutput = [&](size_t position, Value buffer) {
      const Result &result = results[position];
      if (isDataDependent(getShape(result.value)))
        return reserve(code.constant(blockCount++), code.emitBytes(buffer));
      return result.getState() ? getAddress(result.getState())
                               : loadFromList(offsetof(DfCall, outputs), outputNumbers[position]);
    };
    Values outputs = emitBody(entry, inputs, code.loadField(offsetof(DfCall, arena)), placeOutput);
    for (auto [position, result, address] : llvm::enumerate(results, outputs))
      if (Shape shape = getShape(result.value); isDataDependent(shape)) {
        storeDims(shape, words);
        code.callService(offsetof(DfServices, deliver),
                         {code.constant(outputNumbers[position]), address, words});
      }
    func::ReturnOp::create(code);
  }

private:
  /// Gives the address for a function's result, once the size of its `buffer` is known.
  using OutputPlacer = function_ref<Value(size_t position, Value buffer)>;

  /// One call of a function.
  struct Frame {
    DenseMap<Value, Value> addresses;
    Values slots; ///< And then where they end, which is where a repeated step's begin.
    DenseMap<int64_t, int64_t> blocks; ///< The runtime's number for each.
    OutputPlacer placeOutput;
  };

  /// Gives the addresses of the function's results.
  Values emitBody(func::FuncOp function, ValueRange inputs, Value arena, OutputPlacer placeOutput) {
    Frame frame;
    frame.placeOutput = placeOutput;
    for (auto [argument, address] : llvm::zip_equal(function.getArguments(), inputs))
      frame.addresses[argument] = address;
    for (Value offset : emitSlotOffsets(function))
      frame.slots.push_back(code.advance(arena, offset));
    for (Operation &op : function.getOps())
      TypeSwitch<Operation *>(&op)
          .Case<LaunchOp, LibraryCallOp, BindOp, RequireOp, OutlinedScanOp, OutlinedWhileOp>(
              [&](auto known) { emit(known, frame); });
    return getAddresses(getReturned(function), frame);
  }

  void emit(LaunchOp launch, Frame &frame) {
    Value sizes = listBuffers(launch, frame);
    if (options.guardPages) {
      Shape bytes;
      for (Value buffer :
           llvm::concat<Value>(ValueRange(launch.getOperands()), ValueRange(launch.getResults())))
        bytes.push_back(isGraphTensor(buffer.getType()) ? getByteSize(buffer) : sizeof(DfKey));
      storeDims(bytes, sizes);
      code.callService(offsetof(DfServices, guard),
                       {sizes, code.constant(launch.getNumOperands())});
    }
    Operation *kernel = functions.lookup(launch.getKernel());
    Dim tasks = kernel->getAttrOfType<DimsAttr>(tasksAttrName).getDims()[0];
    ArrayRef<Dim> work = kernel->getAttrOfType<DimsAttr>(workAttrName).getDims();
    Value sums = code.emit(work[1]);
    Value multiplies = code.createOrFold<arith::MulIOp>(sums, code.emit(work[2]));
    Value task =
        isGpu ? LLVM::ZeroOp::create(code, code.pointer) : getTaskAddress(launch.getKernel());
    code.callService(offsetof(DfServices, launch),
                     {code.constant(launchNumbers.at(launch)), task, words, code.emit(tasks),
                      code.emit(work[0]), multiplies});
  }

  void emit(LibraryCallOp op, Frame &frame) {
    Value values = listBuffers(op, frame);
    storeDims(encodeParameters(op), values);
    code.callService(offsetof(DfServices, call),
                     {code.constant(launchNumbers.at(op)), words, values});
  }

  void emit(BindOp op, Frame &frame) {
    Value input = op.getInput();
    if (!input)
      return code.bind(op.getSymbol(), code.emit(op.getSource()));
    int64_t bytes = getElementBytes(input.getType());
    Value value =
        read(code.advance(getAddress(input, frame), code.emit(op.getSource() * bytes)), bytes);
    Value unused = code.constant(isUnsigned(input.getType()) ? 0 : 64 - 8 * bytes);
    if (isBool(input.getType()))
      value = arith::MinUIOp::create(code, value, code.constant(1));
    code.bind(op.getSymbol(), code.createOrFold<arith::ShRSIOp>(
                                  code.createOrFold<arith::ShLIOp>(value, unused), unused));
  }

  void emit(RequireOp guard, Frame &) {
    if (isCheckedOnEntry(guard))
      return;
    auto pass = [&](OpBuilder &, Location) { scf::YieldOp::create(code); };
    auto refuse = [&](OpBuilder &, Location) {
      code.callService(offsetof(DfServices, refuse),
                       {code.constant(guardNumbers.at(guard)), code.emit(guard.getLhs()),
                        code.emit(guard.getRhs())});
      scf::YieldOp::create(code);
    };
    scf::IfOp::create(code, emitComparison(guard), pass, refuse);
  }

  /// A step writes into the stacks, and finds its carried values where the last one wrote them.
  void emit(OutlinedScanOp repeat, Frame &frame) {
    auto step = functions.lookup<func::FuncOp>(repeat.getStep());
    Values inputs = getAddresses(repeat.getInputs(), frame), stacks = placeResults(repeat, frame);
    Dim steps = getShape(repeat.getResult(0)).front();
    size_t carried = repeat.getCarried();

    auto buildStep = [&](OpBuilder &, Location, Value number, ValueRange previous) {
      if (repeat.getReverse())
        number = arith::SubIOp::create(code, code.emit(steps - 1), number);
      auto index = [&](Value stack, Value item) {
        return code.advance(stack, arith::MulIOp::create(code, number, code.emitBytes(item)));
      };
      Values own = inputs;
      llvm::copy(previous, own.begin());
      for (size_t position : llvm::seq<size_t>(carried, inputs.size() - repeat.getShared()))
        own[position] = index(inputs[position], step.getArgument(position));
      Values outputs = emitBody(step, own, frame.slots.back(), [&](size_t position, Value) {
        return index(stacks[position], getReturned(step)[position]);
      });
      scf::YieldOp::create(code, ArrayRef(outputs).take_front(carried));
    };
    Value first = code.constant(0), end = code.emit(steps);
    scf::ForOp::create(code, first, end, code.constant(1), ArrayRef(inputs).take_front(carried),
                       buildStep);
  }

  /// Each carried value alternates between two blocks, and each stack grows in one.
  void emit(OutlinedWhileOp loop, Frame &frame) {
    auto step = functions.lookup<func::FuncOp>(loop.getStep());
    Values inputs = getAddresses(loop.getInputs(), frame);
    size_t carried = inputs.size() - loop.getShared();
    ArrayRef<Dim> sizes = loop.getSizes().getDims();
    int64_t firstBlock = std::exchange(blockCount, blockCount + 2 * loop.getNumResults());
    auto getBlock = [&](size_t position) { return firstBlock + 2 * int64_t(position); };

    // A size's next value may depend on the others, so all are computed before any is bound.
    auto bindSizes = [&](const Dim &count, ValueRange values) {
      Values next = {code.emit(count)};
      for (auto [argument, value] : llvm::zip(step.getArguments().take_front(carried), values))
        for (auto [own, size] : llvm::zip(getShape(argument), getShape(value)))
          if (llvm::is_contained(sizes, own))
            next.push_back(code.emit(size));
      for (auto [symbol, value] : llvm::zip_equal(sizes, next))
        code.bind(symbol, value);
    };
    auto placeOutput = [&](size_t position, Value buffer) {
      if (position < carried)
        return reserve(code.emit(getBlock(position) + mod(sizes[0], 2)), code.emitBytes(buffer));
      Value bytes = code.emitBytes(buffer);
      Value kept = arith::MulIOp::create(code, bytes, code.emit(sizes[0]));
      Value total = arith::AddIOp::create(code, kept, bytes);
      return code.advance(reserve(code.constant(getBlock(position)), total, kept), kept);
    };
    auto test = [&](OpBuilder &, Location, ValueRange values) {
      Value condition = read(values[0], 1);
      scf::ConditionOp::create(
          code, arith::CmpIOp::create(code, arith::CmpIPredicate::ne, condition, code.constant(0)),
          values);
    };
    auto buildStep = [&](OpBuilder &, Location, ValueRange previous) {
      Values own = inputs;
      llvm::copy(previous, own.begin());
      Values outputs = emitBody(step, own, frame.slots.back(), placeOutput);
      bindSizes(sizes[0] + 1, getReturned(step));
      scf::YieldOp::create(code, ArrayRef(outputs).take_front(carried));
    };
    bindSizes(0, loop.getInputs());
    ValueRange initial = ArrayRef(inputs).take_front(carried);
    Values last =
        scf::WhileOp::create(code, initial.getTypes(), initial, test, buildStep).getResults();

    for (auto [symbol, size] : llvm::zip(loop.getFinals().getDims(), sizes))
      code.bind(symbol, code.emit(size));
    for (auto [position, result, address] :
         llvm::enumerate(loop.getResults(), placeResults(loop, frame))) {
      Value bytes = code.emitBytes(result);
      Value source = position < carried ? last[position]
                                        : reserve(code.constant(getBlock(position)), bytes, bytes);
      if (!result.use_empty())
        code.callService(offsetof(DfServices, copy), {address, source, bytes});
    }
  }

  Value emitComparison(RequireOp guard) {
    using enum arith::CmpIPredicate;
    constexpr std::array predicates = {eq, ne, slt, sle};
    Value lhs = code.emit(guard.getLhs()), rhs = code.emit(guard.getRhs());
    return arith::CmpIOp::create(code, predicates[size_t(guard.getPredicate())], lhs, rhs);
  }

  Value read(Value address, int64_t bytes) {
    return code.callService(offsetof(DfServices, read), {address, code.constant(bytes)}, code.i64);
  }

  Value reserve(Value block, Value bytes, Value kept = nullptr) {
    return code.callService(offsetof(DfServices, reserve),
                            {block, bytes, kept ? kept : code.constant(0)}, code.pointer);
  }

  void storeDims(ArrayRef<Dim> dims, Value list) {
    for (auto [position, dim] : llvm::enumerate(dims))
      code.store(code.emit(dim), list, 8 * position);
  }

  /// Returns where the list ends.
  Value listBuffers(Operation *op, Frame &frame) {
    Values addresses = getAddresses(op->getOperands(), frame);
    addresses.append(placeResults(op, frame));
    for (auto [position, address] : llvm::enumerate(addresses))
      code.store(address, words, 8 * position);
    return code.advance(words, code.constant(8 * addresses.size()));
  }

  Value getTaskAddress(StringRef kernel) {
    FunctionType type =
        code.getFunctionType({code.pointer, code.pointer, code.i64, code.pointer}, {});
    Value task = func::ConstantOp::create(code, type, getTaskName(kernel));
    return UnrealizedConversionCastOp::create(code, code.pointer, task).getResult(0);
  }

  Values placeResults(Operation *op, Frame &frame) {
    return llvm::map_to_vector(op->getResults(), [&](OpResult result) {
      PlaceAttr place = getPlace(result);
      Value address;
      if (place.getStorage() == Storage::Output) {
        address = frame.placeOutput(place.getIndex(), result);
      } else if (place.getStorage() == Storage::Slot) {
        address = code.advance(frame.slots[place.getIndex()], code.constant(place.getOffset()));
      } else {
        auto [block, isNew] = frame.blocks.try_emplace(place.getIndex(), blockCount);
        blockCount += isNew;
        address = reserve(code.constant(block->second), code.emitBytes(result));
      }
      return frame.addresses[result] = address;
    });
  }

  Value getAddress(StateAttr buffer) {
    static_assert(size_t(Role::Pending) == DF_PENDING && size_t(Role::Setting) == DF_SETTING);
    Value list = code.load(code.pointer, code.loadField(offsetof(DfCall, state)),
                           8 * size_t(buffer.getRole()));
    return code.load(code.pointer, list, 8 * state.getIndex(buffer));
  }

  Value getAddress(Value value, const Frame &frame) {
    Value buffer = getViewedValue(value);
    if (auto read = buffer.getDefiningOp<ReadOp>())
      return getAddress(read.getState());
    if (auto weight = buffer.getDefiningOp<ConstantOp>())
      return code.advance(code.loadField(offsetof(DfCall, weights)),
                          code.constant(weights.getOffset(weight.getValue())));
    return frame.addresses.at(buffer);
  }

  Values getAddresses(ValueRange values, const Frame &frame) {
    return llvm::map_to_vector(values, [&](Value value) { return getAddress(value, frame); });
  }

  /// Where each slot starts, and then where the last ends. A slot of a step that never runs may
  /// have a negative size.
  Values emitSlotOffsets(func::FuncOp function) {
    Values offsets = {code.constant(0)};
    for (const Dim &size : function->getAttrOfType<DimsAttr>(slotsAttrName).getDims())
      offsets.push_back(arith::AddIOp::create(
          code, offsets.back(),
          code.emit(ceilDiv(max(size, 0), bufferAlignment) * bufferAlignment)));
    return offsets;
  }

  /// The sizes and the counts of steps that are known on entry, and must not overflow.
  void collectAmounts(func::FuncOp function, std::set<Dim> &amounts) {
    auto add = [&](const Dim &amount) {
      if (!amount.isStatic() && !amount.isDataDependent())
        amounts.insert(amount);
    };
    for (Operation &op : function.getOps()) {
      if (func::FuncOp step = getStep(&op))
        collectAmounts(step, amounts);
      if (auto launch = dyn_cast<LaunchOp>(op))
        add(functions.lookup(launch.getKernel())
                ->getAttrOfType<DimsAttr>(workAttrName)
                .getDims()[1]);
      for (Value result : op.getResults())
        if (isGraphTensor(result.getType()))
          add(getByteSize(result));
    }
  }

  Value emitArenaSize(func::FuncOp function) {
    Value ofSteps = code.constant(0);
    for (Operation &op : function.getOps())
      if (func::FuncOp step = getStep(&op))
        ofSteps = arith::MaxSIOp::create(code, ofSteps, emitArenaSize(step));
    return code.createOrFold<arith::AddIOp>(emitSlotOffsets(function).back(), ofSteps);
  }

  HostCode code;
  SymbolTable functions;
  WeightLayout weights;
  StateLayout state;
  LowerHostOptions options;
  bool isGpu;
  DenseMap<Operation *, size_t> launchNumbers, guardNumbers;
  size_t mostWords = 0;
  // Of the function being built.
  Value words; ///< Scratch for the lists that the services take.
  int64_t blockCount = 0;
};

} // namespace

void buildHostFunctions(ModuleOp module, const LowerHostOptions &options,
                        ArrayRef<func::FuncOp> entries) {
  HostBuilder host(module, options);
  for (func::FuncOp entry : entries) {
    host.buildPlan(entry);
    host.buildRun(entry);
  }
}

} // namespace dropforge
