// The CPU's schedule for the depthwise convolutions that DepthwiseConv.cpp does not take: those of
// three or more spatial axes, or whose window is so large, dilated or strided that a packed patch
// would not pay. They are computed as a pool is, with a weight for each tap.

#include "codegen/CPU/Convolution.h"
#include "codegen/Schedules/SlidingWindow.h"

namespace dropforge {

void scheduleSparseWindow(KernelBuilder &builder, ConvOp op) {
  Type type = chooseWindowSumType(builder, getElementType(op), op.getWindow());
  Arithmetic inputMath(builder, getElementType(op)), math(builder, type);
  auto start = [&](const Lanes &lanes) { return Values{math.splat(0, lanes.count)}; };
  auto update = [&](ValueRange accumulators, Value input, ArrayRef<Dim> tap, const Lanes &lanes) {
    // The filter is `[taps..., 1, channels]`.
    Shape index(tap);
    index.insert(index.end() - 1, 0);
    Value weight = inputMath.cast(ElementEmitter(builder, lanes).emit(op.getFilter(), index), type);
    return Values{math.multiplyAdd(inputMath.cast(input, type), weight, accumulators[0])};
  };
  emitSlidingWindow(builder, op, op.getWindow(), {start, update, std::nullopt, type});
}

} // namespace dropforge
