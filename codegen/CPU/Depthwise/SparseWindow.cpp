// The CPU's schedule for the depthwise convolutions that DepthwiseConv.cpp does not take: those of
// few channels, of three or more spatial axes, or whose window is so large, dilated or strided that
// a packed patch would not pay. They are computed as a pool is, with a weight for each tap.

#include "codegen/CPU/Convolution.h"
#include "codegen/Schedules/SlidingWindow.h"

namespace dropforge {

void scheduleSparseWindow(KernelBuilder &builder, ConvOp op) {
  Type type = getElementType(op);
  if (isFloat(type))
    type = chooseWindowSumType(builder, type, op.getWindow());
  Arithmetic math(builder, type);
  auto widen = [&](Value vector, Value tensor) {
    return Arithmetic(builder, getElementType(tensor)).cast(vector, type);
  };
  auto read = [&](Value tensor, ArrayRef<Dim> index, const Lanes &lanes) {
    return widen(ElementEmitter(builder, lanes).emit(tensor, index), tensor);
  };
  // The loops skip the taps in the padding. So with a value to pad with, each sum starts as if all
  // its taps were there, and each tap in the image adds its difference from that.
  auto start = [&](const Dim &channel, const Lanes &lanes) {
    Value zeros = math.splat(0, lanes.count);
    if (!op.getPad())
      return Values{zeros};
    Shape taps = getShape(op.getFilter());
    taps.pop_back();
    return builder.loopCarrying(
        0, product(taps), product(taps), zeros, [&](const Dim &tap, ValueRange sum) {
          Shape index = delinearize(tap, taps);
          index.push_back(channel);
          Value pad = read(op.getPad(), {}, lanes);
          return Values{math.multiplyAdd(pad, read(op.getFilter(), index, lanes), sum[0])};
        });
  };
  auto update = [&](ValueRange accumulators, Value input, ArrayRef<Dim> tap, const Lanes &lanes) {
    // The filter is `[taps..., 1, channels]`.
    Shape index(tap);
    index.insert(index.end() - 1, 0);
    Value weight = read(op.getFilter(), index, lanes);
    input = widen(input, op.getInput());
    if (op.getPad())
      input = math.sub(input, read(op.getPad(), {}, lanes));
    return Values{math.multiplyAdd(input, weight, accumulators[0])};
  };
  emitSlidingWindow(builder, op, op.getWindow(), {start, update, std::nullopt, type});
}

} // namespace dropforge
