// The GPU's schedule for kernels with no leading op.
//
// The results are one flat range of vectors, and neighbouring threads take neighbouring vectors. So
// every store is aligned and coalesced whatever the shape, and so is every load of a tensor with
// the same layout. Only the other operands, such as a broadcast one, need the index along each
// axis.

#include "codegen/Builder/ElementEmitter.h"
#include "codegen/CUDA/Transpose.h"

namespace dropforge {

/// How many vectors a thread takes. With one large input, a single vector would leave too few bytes
/// in flight to cover the memory's latency. A second one also shares the cost of a dropout's key.
static int64_t chooseBatch(GpuBuilder &builder, const Dim &count, const Dim &vectors) {
  auto isLarge = [&](Value input) {
    return isGraphTensor(input.getType()) && getElementCount(input) == count;
  };
  bool hasOneStream = llvm::count_if(builder.getTensorOps().getArguments(), isLarge) <= 1;
  return hasOneStream && !isKnownLess(vectors, Gpu::residentThreads) ? 2 : 1;
}

void scheduleGpuElementwise(GpuBuilder &builder) {
  if (tryScheduleTranspose(builder))
    return;
  Shape shape = getShape(builder.getResults()[0].first);
  Dim count = product(shape);
  int64_t width = isKnownLess(count, Gpu::warpSize) ? 1 : builder.chooseWidth();
  Dim vectors = floorDiv(count, width), rest = count - vectors * width;
  int64_t batch = chooseBatch(builder, count, vectors);
  int64_t threads = isKnownLessOrEqual(vectors, Gpu::warpSize) ? Gpu::warpSize : Gpu::blockThreads;
  Dim blocks = ceilDiv(count, threads * batch * width);
  Dim block = builder.distributeBlocks(blocks, threads)[0],
      own = block * threads + builder.getThread();

  builder.narrowIndicesIn([&] {
    Lanes lanes = builder.makeLanes(width);
    auto compute = [&](const Dim &vector) {
      return ElementEmitter(builder, lanes)
          .computeResults(delinearize(vector * width + lanes.lane, shape), shape);
    };
    auto store = [&](const Dim &vector, ValueRange results, ValueRange) {
      ElementEmitter(builder, lanes).store(results, vector * width + lanes.lane);
      return Values();
    };
    if (vectors != 0)
      builder.emitBatch({own, blocks * threads, vectors}, batch, compute, store);
    // The first few threads also take one element each of an incomplete last vector.
    builder.when(builder.isLess(own, rest), [&] {
      Dim position = builder.bind(builder.emit(vectors * width + own), count);
      ElementEmitter(builder, Lanes()).storeResults(delinearize(position, shape), shape);
    });
  });
}

} // namespace dropforge
