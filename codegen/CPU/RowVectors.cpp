#include "codegen/CPU/RowVectors.h"

namespace dropforge {

int64_t chooseRowWidth(KernelBuilder &builder, Value tensor) {
  // Two accumulators hide some of the latency of a chain of additions, if the row can fill both.
  int64_t lanes = builder.target.getLanes(getElementType(tensor));
  return builder.target.getWidth(getElementType(tensor),
                                 isKnownLess(getShape(tensor).back(), 2 * lanes) ? 1 : 2);
}

Value padLanes(KernelBuilder &builder, Arithmetic math, BinaryKind kind, Value vector,
               const Lanes &lanes, int64_t width) {
  Value identity = math.identity(kind, width);
  if (lanes.mask)
    vector = math.select(lanes.mask, vector, identity);
  if (lanes.count < width)
    vector = vector::InsertStridedSliceOp::create(builder, vector, identity, {0}, {1});
  return vector;
}

Value accumulateRow(KernelBuilder &builder, Arithmetic math, BinaryKind kind, const Dim &size,
                    Value accumulator, RowFunction element) {
  int64_t width = getLaneCount(accumulator);
  return builder.loopVectorsCarrying(
      size, width, accumulator, [&](const Dim &position, const Lanes &lanes, ValueRange sum) {
        Value vector = padLanes(builder, math, kind, element(position, lanes), lanes, width);
        return Values{math.binary(kind, sum[0], vector)};
      })[0];
}

} // namespace dropforge
