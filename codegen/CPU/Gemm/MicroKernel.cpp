#include "codegen/CPU/Gemm/MicroKernel.h"

namespace dropforge {

MicroKernel::MicroKernel(KernelBuilder &builder, Type elementType, int64_t nr)
    : builder(builder), math(builder, elementType), nr(nr),
      lanes(builder.makeLanes(std::gcd(nr, builder.target.getLanes(elementType)))) {}

void MicroKernel::emit(int64_t mr, const Destination &destination, Value addsToDestination,
                       function_ref<Values(Values)> body) {
  Shape offsets;
  for (int64_t row : llvm::seq(mr))
    for (int64_t column = 0; column < nr; column += lanes.count)
      offsets.push_back(destination.offset + row * destination.rowStride + column + lanes.lane);
  // The accumulators start from zero and not from the destination, since a long running sum would
  // round away its small terms.
  Values accumulators = body(Values(offsets.size(), math.splat(0, lanes.count)));
  auto store = [&](bool adds) {
    for (auto [sum, offset] : llvm::zip(accumulators, offsets))
      builder.store(adds ? math.add(sum, builder.load(destination.buffer, offset, lanes)) : sum,
                    destination.buffer, offset, lanes);
  };
  if (!addsToDestination)
    return store(false);
  builder.when(addsToDestination, [&] { store(true); }, [&] { store(false); });
}

Values MicroKernel::accumulate(const Operands &operands, Values accumulators) {
  auto emitUnrolled = [&](const Dim &iteration, Values carried) {
    if (operands.prefetch)
      operands.prefetch(iteration * depthUnroll);
    for (int64_t k : llvm::seq(depthUnroll))
      carried = addOuterProduct(operands, iteration * depthUnroll + k, carried);
    return carried;
  };
  Dim unrolledEnd = floorDiv(operands.end, depthUnroll);
  accumulators =
      builder.loopCarrying(floorDiv(operands.begin, depthUnroll), unrolledEnd,
                           floorDiv(operands.depth, depthUnroll), accumulators, emitUnrolled);
  if (mod(operands.depth, depthUnroll) == 0)
    return accumulators;
  // The remainder takes one k at a time.
  return builder.loopCarrying(max(unrolledEnd * depthUnroll, operands.begin), operands.end,
                              operands.depth, accumulators,
                              std::bind_front(&MicroKernel::addOuterProduct, this, operands));
}

Values MicroKernel::addOuterProduct(const Operands &operands, const Dim &k, Values accumulators) {
  Values rowOfB;
  for (int64_t column = 0; column < nr; column += lanes.count)
    rowOfB.push_back(operands.readB(k, column + lanes.lane, lanes));
  Value *accumulator = accumulators.begin();
  for (const RowReader &readA : operands.readA)
    for (Value a = readA(k, lanes); Value b : rowOfB) {
      *accumulator = math.multiplyAdd(a, b, *accumulator);
      ++accumulator;
    }
  return accumulators;
}

} // namespace dropforge
