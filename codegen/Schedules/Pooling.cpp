#include "codegen/Schedules/Pooling.h"

#include "codegen/CPU/Convolution.h"
#include "dropforge/IR/Ops/Pool.h"

namespace dropforge {
namespace {

/// Independent accumulators, to hide the latency of each tap's update.
constexpr int64_t vectorsInFlight = 4;
/// Larger windows stay loops.
constexpr int64_t mostUnrolledTaps = 25;

/// A window of more taps is summed in `f64`, since an `f32` sum would lose its small terms.
constexpr int64_t mostPlainTaps = 1024;

Type chooseSumType(KernelBuilder &builder, Value image, WindowAttr window) {
  return window.getTapCount() > mostPlainTaps ? builder.getF64Type() : getElementType(image);
}

/// The taps of one axis that fall in some range of positions.
struct Taps {
  Dim origin, begin, end;
};

Taps findTaps(WindowAttr window, size_t axis, const Dim &position, const Dim &from, const Dim &to) {
  Dim origin = position * window.getStride()[axis] - window.getLow()[axis];
  int64_t dilation = window.getDilation()[axis];
  return {origin, max(ceilDiv(from - origin, dilation), 0),
          min(ceilDiv(to - origin, dilation), window.getSize()[axis])};
}

class Windows {
public:
  Windows(KernelBuilder &builder, Operation *op, WindowAttr window, const WindowRule &rule)
      : builder(builder), op(op), window(window), rule(rule), input(getShape(op->getOperand(0))) {}

  void emitPixel(ArrayRef<Dim> pixel) {
    SmallVector<Taps> whole, clipped;
    Value isInterior = builder.isLess(0, 1);
    for (auto [axis, position] : llvm::enumerate(pixel.drop_front())) {
      Dim size = input[axis + 1],
          origin = clipped.emplace_back(findTaps(window, axis, position, 0, size)).origin;
      whole.push_back({origin, 0, window.getSize()[axis]});
      for (Value holds :
           {builder.isLess(-1, origin), builder.isLess(origin + window.getSpan(axis) - 1, size)})
        isInterior = builder.createOrFold<arith::AndIOp>(isInterior, holds);
    }
    Dim divisor = rule.mean ? countTaps(builder, window, *rule.mean, input, pixel) : 1;

    Type type = getElementType(op->getOperand(0));
    Arithmetic math(builder, rule.sumType ? rule.sumType : type);
    builder.loopVectors(
        input.back(), chooseChannelWidth(builder, type),
        [&](const Dim &channel, const Lanes &lanes) {
          auto combine = [&](ArrayRef<Taps> taps) {
            return combineTaps(taps, pixel.front(), {}, channel, lanes, rule.start(lanes));
          };
          Value total = builder.branch(
              isInterior, [&] { return combine(whole); }, [&] { return combine(clipped); })[0];
          if (rule.mean)
            total = math.div(total, math.fromIndices(builder.emit(divisor, lanes)));
          if (rule.sumType)
            total = math.cast(total, type);
          Shape index(pixel);
          index.push_back(channel);
          ElementEmitter(builder, lanes).storeResults(op, index, total);
        });
  }

private:
  /// Loops over the axes that `tap` does not have yet.
  Values combineTaps(ArrayRef<Taps> taps, const Dim &image, Shape tap, const Dim &channel,
                     const Lanes &lanes, Values totals) {
    size_t axis = tap.size();
    if (axis == taps.size()) {
      Shape index = {image};
      for (auto [range, position, dilation] : llvm::zip(taps, tap, window.getDilation()))
        index.push_back(range.origin + position * dilation);
      index.push_back(channel);
      tap.push_back(channel);
      return rule.update(totals, ElementEmitter(builder, lanes).emit(op->getOperand(0), index), tap,
                         lanes);
    }
    tap.emplace_back();
    auto step = [&](const Dim &position, ValueRange carried) {
      tap.back() = position;
      return combineTaps(taps, image, tap, channel, lanes, carried);
    };
    int64_t size = window.getSize()[axis];
    if (taps[axis].begin != 0 || taps[axis].end != size || window.getTapCount() > mostUnrolledTaps)
      return builder.reduce(taps[axis].begin, taps[axis].end, size, totals, step);
    for (int64_t position : llvm::seq(size))
      totals = step(position, totals);
    return totals;
  }

  KernelBuilder &builder;
  Operation *op;
  WindowAttr window;
  const WindowRule &rule;
  Shape input;
};

} // namespace

int64_t chooseChannelWidth(KernelBuilder &builder, Type elementType) {
  return builder.target.getWidth(elementType, vectorsInFlight);
}

void forEachPixel(KernelBuilder &builder, ArrayRef<Dim> image, int64_t workPerElement,
                  function_ref<void(ArrayRef<Dim>)> body) {
  // A GPU needs more tasks than an image has lines.
  if (ArrayRef<Dim> pixels = image.drop_back(); builder.target.isGpu())
    return builder.distribute(product(pixels), 1,
                              [&](const Dim &pixel) { body(builder.unravel(pixel, pixels)); });
  ArrayRef<Dim> rows = image.drop_back(2);
  Dim length = image[rows.size()], workPerRow = length * image.back() * workPerElement;
  builder.distribute(product(rows), floorDiv(4 * builder.elementsPerTask, max(workPerRow, 1)),
                     [&](const Dim &row) {
                       Shape pixel = builder.unravel(row, rows);
                       pixel.emplace_back();
                       builder.loop(0, length, length, [&](const Dim &column) {
                         pixel.back() = column;
                         body(pixel);
                       });
                     });
}

Dim countTaps(KernelBuilder &builder, WindowAttr window, PoolKind kind, ArrayRef<Dim> image,
              ArrayRef<Dim> pixel) {
  Dim count = 1;
  for (auto [axis, position] : llvm::enumerate(pixel.drop_front())) {
    Taps taps = kind == PoolKind::PaddedMean
                    ? findTaps(window, axis, position, 0 - window.getLow()[axis],
                               image[axis + 1] + window.getHigh()[axis])
                    : findTaps(window, axis, position, 0, image[axis + 1]);
    count = count * builder.let(max(taps.end - taps.begin, 0));
  }
  return count;
}

void emitWindows(KernelBuilder &builder, Operation *op, WindowAttr window, const WindowRule &rule) {
  Windows windows(builder, op, window, rule);
  forEachPixel(builder, getShape(op->getResult(0)), window.getTapCount(),
               std::bind_front(&Windows::emitPixel, &windows));
}

static void schedulePool(KernelBuilder &builder, PoolOp op) {
  bool isMax = op.getKind() == PoolKind::Max;
  Type type = isMax ? getElementType(op) : chooseSumType(builder, op, op.getWindow());
  Arithmetic own(builder, getElementType(op)), math(builder, type);
  BinaryKind combiner = isMax ? BinaryKind::Max : BinaryKind::Add;
  auto start = [&](const Lanes &lanes) { return Values{math.identity(combiner, lanes.count)}; };
  auto update = [&](ValueRange totals, Value input, ArrayRef<Dim>, const Lanes &) {
    return Values{math.binary(combiner, totals[0], own.cast(input, type))};
  };
  emitWindows(builder, op, op.getWindow(),
              {start, update, isMax ? std::nullopt : std::optional(op.getKind()), type});
}

void scheduleDepthwise(KernelBuilder &builder, ConvOp op) {
  Type type = chooseSumType(builder, op, op.getWindow());
  Arithmetic own(builder, getElementType(op)), math(builder, type);
  auto start = [&](const Lanes &lanes) { return Values{math.splat(0, lanes.count)}; };
  auto update = [&](ValueRange totals, Value input, ArrayRef<Dim> tap, const Lanes &lanes) {
    Shape index(tap);
    index.insert(index.end() - 1, 0);
    Value weight = own.cast(ElementEmitter(builder, lanes).emit(op.getFilter(), index), type);
    return Values{math.multiplyAdd(own.cast(input, type), weight, totals[0])};
  };
  emitWindows(builder, op, op.getWindow(), {start, update, std::nullopt, type});
}

static const RegisterSchedule<PoolOp> poolSchedule({.emit = schedulePool});

} // namespace dropforge
