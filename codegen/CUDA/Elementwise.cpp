// The GPU's schedule for kernels with no leading op.
//
// The results are one flat range of vectors, and neighbouring threads take neighbouring vectors. So
// every store is aligned and coalesced whatever the shape, and so is every load of a tensor with
// the same layout. Only the other operands, such as a broadcast one, need the index along each
// axis.

#include "codegen/Builder/ElementEmitter.h"
#include "codegen/CUDA/Transpose.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"

namespace dropforge {
namespace {

class FlatElementwise {
public:
  explicit FlatElementwise(GpuBuilder &builder)
      : builder(builder), shape(getShape(builder.getResults()[0].first)), count(product(shape)),
        width(chooseWidth()), vectors(floorDiv(count, width)) {}

  void emit() {
    int64_t batch = chooseBatch();
    int64_t threads =
        isKnownLessOrEqual(vectors, Gpu::warpSize) ? Gpu::warpSize : Gpu::blockThreads;
    Dim blocks = ceilDiv(count, threads * batch * width);
    Dim block = builder.distributeBlocks(blocks, threads)[0];
    Dim own = block * threads + builder.getThread(), allThreads = blocks * threads;
    auto emitVectors = [&] {
      Lanes lanes = builder.makeLanes(width);
      if (vectors != 0)
        builder.emitBatch({own, allThreads, vectors}, batch,
                          std::bind_front(&FlatElementwise::compute, this, lanes),
                          std::bind_front(&FlatElementwise::store, this, lanes));
      // The first few threads also take one element each of an incomplete last vector.
      builder.when(builder.isLess(own, count - vectors * width), [&] {
        Dim position = builder.bind(builder.emit(vectors * width + own), count);
        ElementEmitter(builder, Lanes()).storeResults(delinearize(position, shape), shape);
      });
    };
    auto emitElements = [&] {
      builder.loopBatches({own, allThreads, count}, 1, {},
                          std::bind_front(&FlatElementwise::compute, this, Lanes()),
                          std::bind_front(&FlatElementwise::store, this, Lanes()));
    };
    builder.narrowIndicesIn(emitVectors, emitElements);
  }

private:
  Values compute(const Lanes &lanes, const Dim &vector) {
    return ElementEmitter(builder, lanes)
        .computeResults(delinearize(vector * lanes.count + lanes.lane, shape), shape);
  }
  Values store(const Lanes &lanes, const Dim &vector, ValueRange results, ValueRange) {
    ElementEmitter(builder, lanes).store(results, vector * lanes.count + lanes.lane);
    return {};
  }

  /// Where a vector's lanes would each look up an element of their own, or lie on both sides of a
  /// seam, single elements coalesce better and need no masks.
  int64_t chooseWidth() {
    if (isKnownLess(count, Gpu::warpSize))
      return 1;
    Lanes lanes = builder.makeLanes(builder.chooseWidth());
    auto tryVector = [&] {
      compute(lanes, builder.bind(builder.emit(0), max(floorDiv(count, lanes.count), 2)));
    };
    bool rearranges =
        llvm::any_of(builder.getTensorOps(), llvm::IsaPred<ConcatOp, GatherOp, PadOp, SliceOp>);
    return rearranges && builder.needsPerLaneIndices(tryVector) ? 1 : lanes.count;
  }

  /// How many vectors a thread takes. With one large input, a single vector would leave too few
  /// bytes in flight to cover the memory's latency. A second one also shares the cost of a
  /// dropout's key.
  int64_t chooseBatch() {
    // Each vector has its own copy of the code, which is long if the kernel reads many tensors.
    constexpr size_t mostInputs = 4;
    auto inputs = builder.getTensorOps().getArguments();
    if (inputs.size() > mostInputs || isKnownLess(vectors, Gpu::residentThreads))
      return 1;
    auto isLarge = [&](Value input) {
      return isGraphTensor(input.getType()) && getElementCount(input) == count;
    };
    return width == 1 ? 4 : llvm::count_if(inputs, isLarge) <= 1 ? 2 : 1;
  }

  GpuBuilder &builder;
  Shape shape;
  Dim count;
  int64_t width;
  Dim vectors;
};

} // namespace

void scheduleGpuElementwise(GpuBuilder &builder) {
  if (!tryScheduleTranspose(builder))
    FlatElementwise(builder).emit();
}

} // namespace dropforge
