// The schedules for the gradients of pools.

#include "codegen/Schedules/Pooling.h"

#include "dropforge/IR/Ops/Pool.h"

namespace dropforge {
namespace {

/// Each pixel of the input collects from the windows that cover it. No two tasks then write to one
/// place, and the ReLU before a pool can be the epilogue.
class PoolGradient {
public:
  PoolGradient(KernelBuilder &builder, PoolGradientOp op)
      : builder(builder), op(op), window(op.getWindow()), image(getShape(op)),
        windows(getShape(op.getGradient())), math(builder, getElementType(op)) {}

  void emitPixel(ArrayRef<Dim> pixel) {
    builder.loopVectors(image.back(), chooseChannelWidth(builder, getElementType(op)),
                        [&](const Dim &channel, const Lanes &lanes) {
                          Shape index(pixel);
                          index.push_back(channel);
                          Value sum = collect(index, {pixel.front()}, {}, lanes,
                                              math.splat(0, lanes.count));
                          ElementEmitter(builder, lanes).storeResults(op, index, sum);
                        });
  }

private:
  /// Loops over the axes that `source` and `tap` do not have yet.
  Value collect(ArrayRef<Dim> index, Shape source, Shape tap, const Lanes &lanes, Value sum) {
    size_t axis = tap.size();
    if (axis == window.getRank())
      return math.add(sum, readShare(source, tap, index.back(), lanes));
    int64_t stride = window.getStride()[axis], dilation = window.getDilation()[axis];
    Dim padded = index[axis + 1] + window.getLow()[axis];
    Dim begin = builder.let(max(ceilDiv(padded - window.getSpan(axis) + 1, stride), 0));
    Dim end = builder.let(min(floorDiv(padded, stride) + 1, windows[axis + 1]));
    source.emplace_back();
    tap.emplace_back();
    return builder.reduce(
        begin, end, windows[axis + 1], sum, [&](const Dim &position, ValueRange carried) {
          Dim distance = builder.let(padded - position * stride);
          source.back() = position;
          tap.back() = floorDiv(distance, dilation);
          return builder.branch(
              builder.isLess(mod(distance, dilation), 1),
              [&] { return Values{collect(index, source, tap, lanes, carried[0])}; },
              [&] { return Values(carried); });
        })[0];
  }

  Value readShare(const Shape &source, ArrayRef<Dim> tap, const Dim &channel, const Lanes &lanes) {
    ElementEmitter elements(builder, lanes);
    Shape index = source;
    index.push_back(channel);
    Value dy = elements.emit(op.getGradient(), index);
    if (!op.getArgmax()) {
      Value count = builder.emit(countTaps(builder, window, op.getKind(), image, source), Lanes());
      return math.div(dy, builder.spread(math.fromIndices(count), lanes.count));
    }
    Arithmetic numbers(builder, getElementType(op.getArgmax()));
    Value own = numbers.fromIndices(builder.emit(linearize(tap, Shape(window.getSize())), Lanes()));
    Value hasWon = numbers.compare(Predicate::Eq, elements.emit(op.getArgmax(), index),
                                   builder.spread(own, lanes.count));
    return math.select(hasWon, dy, math.splat(0, lanes.count));
  }

  KernelBuilder &builder;
  PoolGradientOp op;
  WindowAttr window;
  Shape image, windows;
  Arithmetic math;
};

} // namespace

static void schedulePoolGradient(KernelBuilder &builder, PoolGradientOp op) {
  constexpr int64_t workPerElement = 4;
  PoolGradient gradient(builder, op);
  forEachPixel(builder, getShape(op), workPerElement,
               std::bind_front(&PoolGradient::emitPixel, &gradient));
}

static void schedulePoolArgmax(KernelBuilder &builder, PoolArgmaxOp op) {
  Arithmetic math(builder, getElementType(op.getInput())), numbers(builder, getElementType(op));
  // NaN loses to every number, so the first tap inside the image always takes over.
  auto start = [&](const Lanes &lanes) {
    return Values{numbers.splat(0, lanes.count), math.splat(NAN, lanes.count)};
  };
  auto update = [&](ValueRange best, Value input, ArrayRef<Dim> tap, const Lanes &lanes) {
    Dim number = linearize(tap.drop_back(), Shape(op.getWindow().getSize()));
    Value own = builder.spread(numbers.fromIndices(builder.emit(number, Lanes())), lanes.count);
    Value loses = math.compare(Predicate::Le, input, best[1]);
    return Values{numbers.select(loses, best[0], own), math.select(loses, best[1], input)};
  };
  emitWindows(builder, op, op.getWindow(), {start, update, std::nullopt});
}

static const RegisterSchedule<PoolGradientOp> poolGradientSchedule({.emit = schedulePoolGradient});
static const RegisterSchedule<PoolArgmaxOp> poolArgmaxSchedule({.emit = schedulePoolArgmax});

} // namespace dropforge
