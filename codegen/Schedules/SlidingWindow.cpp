#include "codegen/Schedules/SlidingWindow.h"

namespace dropforge {
namespace {

/// A window with more taps than this is not unrolled.
constexpr int64_t maxUnrolledTaps = 25;

/// The taps [begin, end) of a window along one axis. Tap 0 is at input position `origin`.
struct TapRange {
  Dim origin, begin, end;
};

/// The taps of the window of output `position` that fall on the input positions [from, to).
TapRange getTapsWithin(WindowAttr window, size_t axis, const Dim &position, const Dim &from,
                       const Dim &to) {
  Dim origin = position * window.getStride()[axis] - window.getLow()[axis];
  int64_t dilation = window.getDilation()[axis];
  return {origin, max(ceilDiv(from - origin, dilation), 0),
          min(ceilDiv(to - origin, dilation), window.getSize()[axis])};
}

class SlidingWindow {
public:
  SlidingWindow(KernelBuilder &builder, Operation *op, WindowAttr window,
                const WindowReduction &reduction)
      : builder(builder), op(op), window(window), reduction(reduction),
        input(getShape(op->getOperand(0))) {}

  /// Computes the vector of the result at `index`.
  void emit(ArrayRef<Dim> index, const Lanes &lanes) {
    ArrayRef<Dim> pixel = index.drop_back();
    SmallVector<TapRange> whole, clipped;
    Value isInterior = builder.emitBool(true);
    for (auto [axis, position] : llvm::enumerate(pixel.drop_front())) {
      Dim size = input[axis + 1],
          origin = clipped.emplace_back(getTapsWithin(window, axis, position, 0, size)).origin;
      whole.push_back({origin, 0, window.getSize()[axis]});
      for (Value holds :
           {builder.isLess(-1, origin), builder.isLess(origin + window.getSpan(axis) - 1, size)})
        isInterior = builder.createOrFold<arith::AndIOp>(isInterior, holds);
    }
    Dim divisor = reduction.mean ? countTaps(builder, window, *reduction.mean, input, pixel) : 1;

    Type type = getElementType(op->getOperand(0));
    Arithmetic math(builder, reduction.accumulatorType ? reduction.accumulatorType : type);
    auto combine = [&](ArrayRef<TapRange> taps) {
      return combineTaps(taps, pixel.front(), {}, index.back(), lanes,
                         reduction.start(index.back(), lanes));
    };
    Value total = builder.branch(
        isInterior, [&] { return combine(whole); }, [&] { return combine(clipped); })[0];
    if (reduction.mean)
      total = math.div(total, math.fromIndices(builder.emit(divisor, lanes)));
    if (reduction.accumulatorType)
      total = math.cast(total, getElementType(op->getResult(0)));
    ElementEmitter(builder, lanes).storeResults(op, index, total);
  }

private:
  /// Emits the loops over the window, one axis for each level of recursion. `tap` has the positions
  /// along the axes that are already open.
  Values combineTaps(ArrayRef<TapRange> taps, const Dim &image, Shape tap, const Dim &channel,
                     const Lanes &lanes, Values accumulators) {
    size_t axis = tap.size();
    if (axis == taps.size()) {
      Shape index = {image};
      for (auto [range, position, dilation] : llvm::zip(taps, tap, window.getDilation()))
        index.push_back(range.origin + position * dilation);
      index.push_back(channel);
      tap.push_back(channel);
      return reduction.update(
          accumulators, ElementEmitter(builder, lanes).emit(op->getOperand(0), index), tap, lanes);
    }
    tap.emplace_back();
    auto step = [&](const Dim &position, ValueRange carried) {
      tap.back() = position;
      return combineTaps(taps, image, tap, channel, lanes, carried);
    };
    int64_t size = window.getSize()[axis];
    if (taps[axis].begin != 0 || taps[axis].end != size || window.getTapCount() > maxUnrolledTaps)
      return builder.loopCarrying(taps[axis].begin, taps[axis].end, size, accumulators, step);
    for (int64_t position : llvm::seq(size))
      accumulators = step(position, accumulators);
    return accumulators;
  }

  KernelBuilder &builder;
  Operation *op;
  WindowAttr window;
  const WindowReduction &reduction;
  Shape input;
};

} // namespace

Type chooseWindowSumType(KernelBuilder &builder, Type elementType, WindowAttr window) {
  // A longer sum in `f32` would round away its small terms.
  constexpr int64_t maxNarrowTaps = 1024;
  return window.getTapCount() > maxNarrowTaps ? builder.getF64Type() : elementType;
}

Dim countTaps(KernelBuilder &builder, WindowAttr window, PoolKind kind, ArrayRef<Dim> image,
              ArrayRef<Dim> pixel) {
  Dim count = 1;
  for (auto [axis, position] : llvm::enumerate(pixel.drop_front())) {
    TapRange taps = kind == PoolKind::PaddedMean
                        ? getTapsWithin(window, axis, position, 0 - window.getLow()[axis],
                                        image[axis + 1] + window.getHigh()[axis])
                        : getTapsWithin(window, axis, position, 0, image[axis + 1]);
    count = count * builder.let(max(taps.end - taps.begin, 0));
  }
  return count;
}

void emitSlidingWindow(KernelBuilder &builder, Operation *op, WindowAttr window,
                       const WindowReduction &reduction) {
  SlidingWindow slidingWindow(builder, op, window, reduction);
  builder.forEachPixel(getShape(op->getResult(0)), getElementType(op->getOperand(0)),
                       window.getTapCount(), std::bind_front(&SlidingWindow::emit, &slidingWindow));
}

} // namespace dropforge
