// The `KernelBuilder` for a GPU, where a task is one thread block.
//
// The code is that of one thread. Its vectors are what it loads and stores in one instruction, of
// up to 16 bytes. That needs an aligned address, which the builder proves from the offset's
// formula: in `768*row + 4*v + lane`, every vector of `f32` starts at a multiple of 16 bytes.
// Without such a proof LLVM splits the access, so alignment decides only the speed.

#ifndef DROPFORGE_CODEGEN_CUDA_GPUBUILDER_H
#define DROPFORGE_CODEGEN_CUDA_GPUBUILDER_H

#include "codegen/Builder/KernelBuilder.h"
#include "dropforge/IR/Gpu.h"

namespace dropforge {

class GpuBuilder final : public KernelBuilder {
public:
  /// `alignments` has the bytes that each buffer is aligned to, first the inputs' and then the
  /// results'.
  GpuBuilder(func::FuncOp source, func::FuncOp function, ArrayRef<Dim> symbols,
             const Target &target, ArrayRef<int64_t> alignments);

  //===--------------------------------------------------------------------===//
  // Blocks and threads
  //===--------------------------------------------------------------------===//

  /// Takes the place of `distribute`: the kernel has a block of `threads` for each point of `grid`.
  /// Returns the current block's point.
  Shape distributeBlocks(ArrayRef<Dim> grid, int64_t threads);
  int64_t getBlockThreads() const { return blockThreads; }
  /// Keeps the driver's compiler from spilling registers so that more blocks fit a multiprocessor.
  void preferRegistersToOccupancy();
  /// The thread's number in its block.
  Dim getThread() const { return thread; }

  /// Gives each of `count` items to one thread, and calls `body` in the threads that have one.
  void forEachThread(const Dim &count, function_ref<void(Dim)> body);
  /// A team of threads takes each row, and keeps it in registers if it fits.
  void forEachRow(Operation *op, function_ref<void(RowPasses &)> body) override;
  /// A thread takes each vector of channels.
  void forEachPixel(ArrayRef<Dim> image, Type elementType, int64_t workPerElement, bool joinsPixels,
                    function_ref<void(ArrayRef<Dim>, const Lanes &)> body) override;

  /// Indices have 32 bits throughout a kernel whose tensors are known to be small enough. With
  /// symbolic sizes, this emits a `body` that divides indices twice, and each run picks 32 or 64
  /// bits. Without divisions, 64 bits cost too little to be worth a second copy.
  /// If it is given, the shorter and slower `fallback` is that copy.
  void narrowIndicesIn(function_ref<void()> body, function_ref<void()> fallback = nullptr);

  //===--------------------------------------------------------------------===//
  // Vectors and loops
  //===--------------------------------------------------------------------===//

  /// The lanes with which the kernel's narrowest large tensor takes 16 bytes, or a dropout a whole
  /// Philox block. It is a power of two, up to 8.
  int64_t chooseWidth() const;
  /// The same, but fewer if whole vectors would not cover `length`.
  int64_t chooseWidth(const Dim &length) const;

  /// Reads what one item needs, and may be asked for an item again. It must not store.
  using Fetch = function_ref<Values(Dim item)>;
  /// Takes what was fetched for one item, and returns the next carried values.
  using Consume = function_ref<Values(Dim item, ValueRange fetched, ValueRange carried)>;
  /// The items `first`, `first + step` and so on that are below `end`, where `first < step`.
  struct Stride {
    Dim first, step, end;
  };
  /// Loops over the items in batches, and fetches all of a batch before it consumes any. A thread
  /// stalls at the first use of a load, so that is how it gets several loads in flight.
  Values loopBatches(const Stride &items, int64_t batch, ValueRange initial, Fetch fetch,
                     Consume consume);
  /// Such a loop that combines the vectors which `read` gives into `total`, lane by lane.
  Value accumulate(const Stride &items, int64_t batch, Arithmetic math, BinaryKind kind,
                   Value total, function_ref<Value(Dim)> read);
  /// One such batch, which must hold all the items.
  void emitBatch(const Stride &items, int64_t batch, Fetch fetch, Consume consume);
  /// `onTrue` or `onFalse`, as a variable in [0, extent).
  Dim select(Value condition, const Dim &onTrue, const Dim &onFalse, const Dim &extent);

  //===--------------------------------------------------------------------===//
  // Communication. All threads of the block, or of the warp, must reach each of these.
  //===--------------------------------------------------------------------===//

  /// An uninitialised buffer in the block's shared memory, for `load` and `store`.
  Value allocateShared(Type elementType, int64_t size);
  /// Waits until each thread of the block can see what the others have stored.
  void synchronize();
  /// The same for a warp.
  void synchronizeWarp();
  /// Swaps `vector` with the thread whose number is this thread's XOR `mask`.
  Value shuffleXor(Value vector, int64_t mask);
  /// Receives `vector` from the thread `distance` below in the warp, if there is one.
  Value shuffleUp(Value vector, int64_t distance);
  /// Receives `vector` from the warp's thread number `from`.
  Value shuffleFrom(Value vector, const Dim &from);
  /// An `i32` with a bit for each thread of the warp in which the `i1` `condition` holds.
  Value ballot(Value condition);

private:
  llvm::MaybeAlign getAlignment(Value buffer, const Dim &offset) const override;
  /// The batch that starts at `first`, which must be below the end.
  Values emitBatchAt(const Dim &first, const Stride &items, int64_t batch, ValueRange initial,
                     Fetch fetch, Consume consume);
  /// The element counts of the kernel's tensors that may be too large for 32-bit indices.
  Shape findLargeCounts();

  DenseMap<Value, int64_t> alignments;
  int64_t blockThreads = Gpu::warpSize, sharedBuffers = 0;
  Dim thread = 0;
};

/// The largest power of two, up to `limit`, that is known to divide `dim`.
int64_t findPowerOfTwoFactor(const Dim &dim, int64_t limit);

/// Makes a `Schedule::emit` of a function that takes a `GpuBuilder`.
template <auto Emit, typename Op>
void onGpu(KernelBuilder &builder, Op op) {
  Emit(static_cast<GpuBuilder &>(builder), op);
}

/// The `Schedule::verify` of an op that only a GPU has.
template <typename Op>
LogicalResult verifyOnGpu(Op op, const Target &target) {
  return target.isGpu() ? success() : op.emitOpError("has a kernel only on a GPU");
}

/// Writes the loops of a kernel that has no leading op.
void scheduleGpuElementwise(GpuBuilder &builder);

} // namespace dropforge

#endif
