#include "codegen/Host/RunFunction.h"

#include "codegen/CPU/CpuTasks.h"
#include "codegen/CUDA/LibraryCalls.h"
#include "codegen/Host/PlanFunction.h"
#include "codegen/KernelInfo.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/IR/SessionState.h"
#include "dropforge/abi.h"

namespace dropforge {

RunBuilder::RunBuilder(HostCode &code, ModuleOp module, SymbolTable &functions,
                       const WeightLayout &weights, bool isGpu, bool guardPages)
    : code(code), functions(functions), weights(weights), state(module), isGpu(isGpu),
      guardPages(guardPages) {
  // `scratch` must hold the longest list: a launch's buffers, and then its parameters or their
  // sizes.
  for (Operation *launch : getLaunches(module)) {
    launchNumbers.try_emplace(launch, launchNumbers.size());
    size_t count = launch->getNumOperands() + launch->getNumResults();
    if (auto libraryCall = dyn_cast<LibraryCallOp>(launch))
      count = EncodedCall(libraryCall).getWordCount();
    else if (guardPages)
      count *= 2;
    scratchWords = std::max(scratchWords, count);
  }
}

void RunBuilder::build(func::FuncOp entry) {
  code.useCall(code.beginFunction(runPrefix + entry.getName(), code.pointer, {})[0]);
  for (Value result : getReturned(entry))
    scratchWords = std::max<size_t>(scratchWords, getRank(result));
  scratch = LLVM::AllocaOp::create(code, code.pointer, code.pointer, code.constant(scratchWords));
  blockCount = 0;
  auto loadFromList = [&](size_t field, size_t position) {
    return code.load(code.pointer, code.loadField(field), 8 * position);
  };
  Values inputs;
  for (BlockArgument argument : entry.getArguments())
    inputs.push_back(isa<KeyType>(argument.getType())
                         ? code.loadField(offsetof(DfRunContext, key))
                         : loadFromList(offsetof(DfRunContext, inputs), argument.getArgNumber()));
  SmallVector<Result> results = getResults(entry);
  // A result that is written to the training state is no output, and has no number.
  SmallVector<size_t> outputNumbers = {0};
  for (const Result &result : results)
    outputNumbers.push_back(outputNumbers.back() + !result.getState());
  SmallVector<OpOperand *> written = getWrittenOutputs(entry);
  auto placeOutput = [&](size_t position, Value buffer) {
    const Result &result = results[position];
    if (auto append = dyn_cast<AppendOp>(written[position]->getOwner()))
      return code.advance(loadFromList(offsetof(DfRunContext, outputs), outputNumbers[position]),
                          code.emitBytes(append.getPast()));
    if (isDataDependent(getShape(result.value)))
      return reserve(code.constant(blockCount++), code.emitBytes(buffer));
    return result.getState()
               ? getAddress(result.getState())
               : loadFromList(offsetof(DfRunContext, outputs), outputNumbers[position]);
  };
  Values outputs =
      emitBody(entry, inputs, code.loadField(offsetof(DfRunContext, arena)), placeOutput);
  // The runtime could not allocate an output of data-dependent shape, so it now copies that from
  // its block.
  for (auto [position, result, address] : llvm::enumerate(results, outputs))
    if (Shape shape = getShape(result.value); isDataDependent(shape)) {
      storeDims(shape, scratch);
      code.callService(offsetof(DfServices, deliver),
                       {code.constant(outputNumbers[position]), address, scratch});
    }
  func::ReturnOp::create(code);
}

Values RunBuilder::emitBody(func::FuncOp function, ValueRange inputs, Value arena,
                            OutputPlacer placeOutput) {
  Frame frame;
  frame.placeOutput = placeOutput;
  for (auto [argument, address] : llvm::zip_equal(function.getArguments(), inputs))
    frame.addresses[argument] = address;
  for (Value offset : code.emitSlotOffsets(function))
    frame.slots.push_back(code.advance(arena, offset));
  // Constants, reads of state, views and appends need no code. `getAddress` resolves them where
  // they are used.
  for (Operation &op : function.getOps())
    TypeSwitch<Operation *>(&op)
        .Case<LaunchOp, LibraryCallOp, BindOp, RequireOp, OutlinedScanOp, OutlinedWhileOp>(
            [&](auto known) { emit(known, frame); });
  return getAddresses(getReturned(function), frame);
}

void RunBuilder::emit(LaunchOp launch, Frame &frame) {
  Value sizes = listBuffers(launch, frame);
  if (guardPages) {
    Shape bytes;
    for (Value buffer :
         llvm::concat<Value>(ValueRange(launch.getOperands()), ValueRange(launch.getResults())))
      bytes.push_back(isGraphTensor(buffer.getType()) ? getByteSize(buffer) : sizeof(DfKey));
    storeDims(bytes, sizes);
    code.callService(offsetof(DfServices, use_guard_pages),
                     {sizes, code.constant(launch.getNumOperands())});
  }
  Operation *kernel = functions.lookup(launch.getKernel());
  Dim tasks = kernel->getAttrOfType<DimsAttr>(tasksAttrName).getDims()[0];
  // The kernel's work is for the profile: its bytes, its dot products, and their length.
  ArrayRef<Dim> work = kernel->getAttrOfType<DimsAttr>(workAttrName).getDims();
  Value dotProducts = code.emit(work[1]);
  Value multiplies = code.createOrFold<arith::MulIOp>(dotProducts, code.emit(work[2]));
  Value task =
      isGpu ? LLVM::ZeroOp::create(code, code.pointer) : getTaskAddress(launch.getKernel());
  code.callService(offsetof(DfServices, launch),
                   {code.constant(launchNumbers.at(launch)), task, scratch, code.emit(tasks),
                    code.emit(work[0]), multiplies});
}

void RunBuilder::emit(LibraryCallOp op, Frame &frame) {
  placeResults(op, frame);
  EncodedCall call(op);
  call.store(code, scratch, [&](Value tensor) { return getAddress(tensor, frame); });
  code.callService(
      offsetof(DfServices, call_library),
      {code.constant(launchNumbers.at(op)), scratch, code.constant(call.getStructBytes())});
}

void RunBuilder::emit(BindOp op, Frame &frame) {
  Value input = op.getInput();
  if (!input)
    return code.bind(op.getSymbol(), code.emit(op.getSource()));
  int64_t bytes = getElementBytes(input.getType());
  Value value =
      read(code.advance(getAddress(input, frame), code.emit(op.getSource() * bytes)), bytes);
  // `read` zero-extends, so a signed integer is sign-extended with two shifts.
  Value unusedBits = code.constant(isUnsigned(input.getType()) ? 0 : 64 - 8 * bytes);
  if (isBool(input.getType()))
    value = arith::MinUIOp::create(code, value, code.constant(1));
  code.bind(op.getSymbol(), code.createOrFold<arith::ShRSIOp>(
                                code.createOrFold<arith::ShLIOp>(value, unusedBits), unusedBits));
}

void RunBuilder::emit(RequireOp check, Frame &) {
  if (isCheckedOnEntry(check))
    return;
  Value holds = code.emitComparison(check), lhs = code.emit(check.getLhs());
  code.checkShape(holds, code.getNumber(check), lhs, code.emit(check.getRhs()));
}

Value RunBuilder::read(Value address, int64_t bytes) {
  return code.callService(offsetof(DfServices, read), {address, code.constant(bytes)}, code.i64);
}

Value RunBuilder::reserve(Value block, Value bytes, Value kept) {
  return code.callService(offsetof(DfServices, reserve),
                          {block, bytes, kept ? kept : code.constant(0)}, code.pointer);
}

void RunBuilder::storeDims(ArrayRef<Dim> dims, Value list) {
  for (auto [position, dim] : llvm::enumerate(dims))
    code.store(code.emit(dim), list, 8 * position);
}

Value RunBuilder::listBuffers(Operation *op, Frame &frame) {
  Values addresses = getAddresses(op->getOperands(), frame);
  addresses.append(placeResults(op, frame));
  for (auto [position, address] : llvm::enumerate(addresses))
    code.store(address, scratch, 8 * position);
  return code.advance(scratch, code.constant(8 * addresses.size()));
}

Value RunBuilder::getTaskAddress(StringRef kernel) {
  FunctionType type =
      code.getFunctionType({code.pointer, code.pointer, code.i64, code.pointer}, {});
  Value task = func::ConstantOp::create(code, type, getTaskName(kernel));
  return mlir::UnrealizedConversionCastOp::create(code, code.pointer, task).getResult(0);
}

Values RunBuilder::placeResults(Operation *op, Frame &frame) {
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

Value RunBuilder::getAddress(StateAttr buffer) {
  static_assert(size_t(Role::Pending) == DF_PENDING && size_t(Role::Setting) == DF_SETTING);
  Value list = code.load(code.pointer, code.loadField(offsetof(DfRunContext, state)),
                         8 * size_t(buffer.getRole()));
  return code.load(code.pointer, list, 8 * state.getIndex(buffer));
}

Value RunBuilder::getAddress(Value value, const Frame &frame) {
  Value buffer = getViewedValue(value);
  if (auto read = buffer.getDefiningOp<ReadOp>())
    return getAddress(read.getState());
  if (auto append = buffer.getDefiningOp<AppendOp>())
    return getAddress(append.getPast(), frame);
  if (auto weight = buffer.getDefiningOp<ConstantOp>()) {
    int64_t offset = weights.getOffset(weight.getValue());
    size_t base =
        offset & DF_REPACKED ? offsetof(DfRunContext, repacked) : offsetof(DfRunContext, weights);
    return code.advance(code.loadField(base), code.constant(offset & ~DF_REPACKED));
  }
  return frame.addresses.at(buffer);
}

Values RunBuilder::getAddresses(ValueRange values, const Frame &frame) {
  return llvm::map_to_vector(values, [&](Value value) { return getAddress(value, frame); });
}

} // namespace dropforge
