#include "codegen/CUDA/GpuBuilder.h"

#include "codegen/Builder/DimEmitter.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace dropforge {

namespace gpu = mlir::gpu;
namespace NVVM = mlir::NVVM;

int64_t findPowerOfTwoFactor(const Dim &dim, int64_t limit) {
  uint64_t bits = limit | dim.getConstantTerm();
  for (const Term &term : dim.getTerms())
    bits |= term.coefficient;
  return int64_t(1) << std::countr_zero(bits);
}

GpuBuilder::GpuBuilder(func::FuncOp source, func::FuncOp function, ArrayRef<Dim> symbols,
                       const Target &target, ArrayRef<int64_t> alignments)
    : KernelBuilder(source, function, symbols, target) {
  for (auto [buffer, bytes] :
       llvm::zip(function.getArguments().take_back(alignments.size()), alignments))
    this->alignments[buffer] = bytes;
  hasNarrowIndices = findLargeCounts().empty();
}

llvm::MaybeAlign GpuBuilder::getAlignment(Value buffer, const Dim &offset) const {
  int64_t elementBytes = getElementBytes(getElementType(buffer));
  // The builder's own buffers and the `DfFault` are not listed.
  int64_t start = std::max(alignments.lookup_or(buffer, Gpu::accessBytes), elementBytes);
  return llvm::Align(findPowerOfTwoFactor(offset * elementBytes, start));
}

//===----------------------------------------------------------------------===//
// Blocks and threads
//===----------------------------------------------------------------------===//

Shape GpuBuilder::distributeBlocks(ArrayRef<Dim> grid, int64_t threads) {
  blockThreads = threads;
  thread = bind(gpu::ThreadIdOp::create(*this, gpu::Dimension::x, getIndexAttr(threads)), threads);
  return distribute(grid);
}

void GpuBuilder::preferRegistersToOccupancy() {
  function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(), getI32IntegerAttr(1));
}

void GpuBuilder::forEachThread(const Dim &count, function_ref<void(Dim)> body) {
  int64_t threads =
      std::min<int64_t>(llvm::alignTo(count.getStatic().value_or(Gpu::blockThreads), Gpu::warpSize),
                        Gpu::blockThreads);
  Dim block = distributeBlocks(ceilDiv(count, threads), threads)[0],
      item = block * threads + thread;
  narrowIndicesIn([&] { when(isLess(item, count), [&] { body(bind(emit(item), count)); }); });
}

void GpuBuilder::forEachPixel(ArrayRef<Dim> image, Type, int64_t, bool,
                              function_ref<void(ArrayRef<Dim>, const Lanes &)> body) {
  preferRegistersToOccupancy();
  int64_t width = chooseWidth(image.back());
  Shape vectors(image);
  vectors.back() = floorDiv(image.back(), width);
  forEachThread(product(vectors), [&](const Dim &item) {
    Lanes lanes = makeLanes(width);
    Shape index = unravel(item, vectors);
    index.back() = index.back() * width + lanes.lane;
    body(index, lanes);
  });
}

Shape GpuBuilder::findLargeCounts() {
  Shape counts;
  for (Operation &op : getTensorOps())
    for (Value tensor : op.getOperands())
      if (isGraphTensor(tensor.getType()))
        if (Dim count = getElementCount(tensor);
            !isKnownLess(count, narrowIndexLimit) && !llvm::is_contained(counts, count))
          counts.push_back(count);
  return counts;
}

void GpuBuilder::narrowIndicesIn(function_ref<void()> body, function_ref<void()> fallback) {
  if (hasNarrowIndices)
    return body();
  Value fits = emitBool(true);
  for (const Dim &count : findLargeCounts())
    fits = createOrFold<arith::AndIOp>(fits, isWithin(count, narrowIndexLimit));
  auto choice = scf::IfOp::create(*this, fits, /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(choice.elseBlock());
  body();
  if (!choice.walk([](arith::DivUIOp) { return WalkResult::interrupt(); }).wasInterrupted()) {
    setInsertionPoint(choice);
    choice.getConditionMutable().assign(emitBool(false));
    return;
  }
  if (fallback) {
    Block *wide = choice.elseBlock();
    while (Operation *last = wide->getTerminator()->getPrevNode())
      last->erase();
    setInsertionPointToStart(wide);
    fallback();
  }
  if (mlir::isZeroInteger(fits))
    return;
  setInsertionPointToStart(choice.thenBlock());
  hasNarrowIndices = true;
  body();
  hasNarrowIndices = false;
}

//===----------------------------------------------------------------------===//
// Vectors and loops
//===----------------------------------------------------------------------===//

int64_t GpuBuilder::chooseWidth() const {
  constexpr int64_t maxWidth = 8;
  if (drawsRandomNumbers())
    return maxWidth;
  FunctionType type = func::FuncOp(source).getFunctionType();
  auto tensors = llvm::to_vector(llvm::concat<const Type>(type.getInputs(), type.getResults()));
  int64_t bytes = 8;
  for (Type tensor : tensors) {
    auto isLarger = [&](Type other) {
      return isKnownLess(product(getShape(tensor)), product(getShape(other)));
    };
    if (product(getShape(tensor)) != 1 && llvm::none_of(tensors, isLarger))
      bytes = std::min(bytes, getElementBytes(tensor));
  }
  return std::min(Gpu::accessBytes / bytes, maxWidth);
}

int64_t GpuBuilder::chooseWidth(const Dim &length) const {
  return findPowerOfTwoFactor(length, chooseWidth());
}

Dim GpuBuilder::select(Value condition, const Dim &onTrue, const Dim &onFalse, const Dim &extent) {
  Value chosen = emit(onTrue), other = emit(onFalse);
  return bind(createOrFold<arith::SelectOp>(condition, chosen, other), extent);
}

Values GpuBuilder::emitBatchAt(const Dim &first, const Stride &items, int64_t batch,
                               ValueRange initial, Fetch fetch, Consume consume) {
  struct Fetched {
    Value exists;
    Dim item;
    Values values;
  };
  bool isWhole = items.step.isStatic() && mod(items.end, items.step * batch) == 0;
  SmallVector<Fetched> all;
  for (int64_t number : llvm::seq(batch)) {
    Dim wanted = first + number * items.step;
    Value exists = number == 0 || isWhole ? emitBool(true) : isLess(wanted, items.end);
    // Past the end, a thread fetches its first item again. That needs no branch between the loads,
    // and reads nothing that another thread may be overwriting in place.
    Dim item = select(exists, wanted, first, items.end);
    all.push_back({exists, item, fetch(item)});
  }
  Values carried = initial;
  for (const Fetched &own : all)
    carried = branch(
        own.exists, [&] { return consume(own.item, own.values, carried); },
        [&] { return carried; });
  return carried;
}

void GpuBuilder::emitBatch(const Stride &items, int64_t batch, Fetch fetch, Consume consume) {
  when(isLess(items.first, items.end),
       [&] { emitBatchAt(items.first, items, batch, {}, fetch, consume); });
}

Values GpuBuilder::loopBatches(const Stride &items, int64_t batch, ValueRange initial, Fetch fetch,
                               Consume consume) {
  if (items.end == 0)
    return initial;
  if (std::optional<int64_t> most = ceilDiv(items.end, items.step).getStatic();
      most && *most <= batch)
    return branch(
        isLess(items.first, items.end),
        [&] { return emitBatchAt(items.first, items, *most, initial, fetch, consume); },
        [&] { return Values(initial); });
  Type type = hasNarrowIndices ? Type(getI32Type()) : getIndexType();
  auto convert = [&](Value value, Type to) {
    return value.getType() == to ? value : createOrFold<arith::IndexCastOp>(to, value);
  };
  Values bounds = llvm::map_to_vector(Shape{items.first, items.end, items.step * batch},
                                      [&](const Dim &bound) { return convert(emit(bound), type); });
  auto buildBody = [&](OpBuilder &, Location, Value first, ValueRange carried) {
    scf::YieldOp::create(*this, emitBatchAt(bind(convert(first, getIndexType()), items.end), items,
                                            batch, carried, fetch, consume));
  };
  return scf::ForOp::create(*this, bounds[0], bounds[1], bounds[2], initial, buildBody)
      .getResults();
}

Value GpuBuilder::accumulate(const Stride &items, int64_t batch, Arithmetic math, BinaryKind kind,
                             Value total, function_ref<Value(Dim)> read) {
  auto accumulateFrom = [&](const Dim &start, const Dim &count, Value initial) {
    return loopBatches(
        {items.first, items.step, count}, batch, initial,
        [&](const Dim &item) {
          return Values{read(start == 0 ? item : bind(emit(start + item), items.end))};
        },
        [&](const Dim &, ValueRange term, ValueRange sum) {
          return Values{math.binary(kind, sum[0], term[0])};
        })[0];
  };
  // A long running sum would round its small terms away, so it is added up in blocks.
  constexpr int64_t termsPerBlock = 64;
  Dim span = items.step * termsPerBlock;
  if (kind != BinaryKind::Add || !isa<FloatType>(getElementType(total)) ||
      isKnownLessOrEqual(items.end, 2 * span))
    return accumulateFrom(0, items.end, total);
  Dim blocks = ceilDiv(items.end, span);
  return loopCarrying(0, blocks, blocks, total, [&](const Dim &block, ValueRange sum) {
    Dim count = let(min(items.end - block * span, span));
    Value zero = math.splat(0, getLaneCount(total));
    return Values{math.add(sum[0], accumulateFrom(block * span, count, zero))};
  })[0];
}

//===----------------------------------------------------------------------===//
// Communication
//===----------------------------------------------------------------------===//

Value GpuBuilder::allocateShared(Type elementType, int64_t size) {
  auto type = MemRefType::get(size, elementType, mlir::MemRefLayoutAttrInterface(),
                              getI64IntegerAttr(int64_t(NVVM::NVVMMemorySpace::Shared)));
  std::string name = (source.getName() + "_shared" + Twine(sharedBuffers++)).str();
  OpBuilder outside(function);
  memref::GlobalOp::create(outside, getLoc(), name, getStringAttr("private"), type, getUnitAttr(),
                           /*constant=*/false, getI64IntegerAttr(Gpu::accessBytes));
  return memref::GetGlobalOp::create(*this, type, name);
}

void GpuBuilder::synchronize() { gpu::BarrierOp::create(*this); }

static Value emitWholeWarp(GpuBuilder &builder) {
  return arith::ConstantIntOp::create(builder, -1, 32);
}

void GpuBuilder::synchronizeWarp() { NVVM::SyncWarpOp::create(*this, emitWholeWarp(*this)); }

Value GpuBuilder::ballot(Value condition) {
  return NVVM::VoteSyncOp::create(*this, getI32Type(), emitWholeWarp(*this), condition,
                                  NVVM::VoteSyncKind::ballot);
}

/// The instruction moves 32 bits, so narrower elements are extended, and wider ones go in halves.
static Value shuffle(GpuBuilder &builder, NVVM::ShflKind kind, Value vector, const Dim &operand) {
  auto type = cast<VectorType>(vector.getType());
  Type i32 = builder.getI32Type();
  int64_t bits = type.getElementTypeBitWidth();
  auto wordsType = VectorType::get(type.getNumElements() * std::max<int64_t>(bits / 32, 1), i32);
  Value words = bits < 32 ? builder.createOrFold<arith::ExtUIOp>(wordsType, vector)
                          : builder.createOrFold<vector::BitCastOp>(wordsType, vector);
  Value distance = builder.createOrFold<arith::IndexCastOp>(i32, builder.emit(operand));
  // The last thread from which one may read, in the shuffle's direction.
  Value limit =
      arith::ConstantIntOp::create(builder, kind == NVVM::ShflKind::up ? 0 : Gpu::warpSize - 1, 32);
  Values received;
  for (int64_t word : llvm::seq(wordsType.getNumElements()))
    received.push_back(NVVM::ShflOp::create(
        builder, i32, emitWholeWarp(builder), vector::ExtractOp::create(builder, words, word),
        distance, limit, kind, /*return_value_and_is_valid=*/nullptr));
  words = vector::FromElementsOp::create(builder, wordsType, received);
  return bits < 32 ? builder.createOrFold<arith::TruncIOp>(type, words)
                   : builder.createOrFold<vector::BitCastOp>(type, words);
}

Value GpuBuilder::shuffleXor(Value vector, int64_t mask) {
  return shuffle(*this, NVVM::ShflKind::bfly, vector, mask);
}

Value GpuBuilder::shuffleUp(Value vector, int64_t distance) {
  return shuffle(*this, NVVM::ShflKind::up, vector, distance);
}

Value GpuBuilder::shuffleFrom(Value vector, const Dim &from) {
  return shuffle(*this, NVVM::ShflKind::idx, vector, from);
}

} // namespace dropforge
