// The schedule for pools and depthwise convolutions: vectors of channels, under a sliding window.

#include "codegen/CPU/Schedules.h"

namespace dropforge {
namespace {

/// Independent accumulators, to hide the latency of each tap's update.
constexpr int64_t vectorsInFlight = 4;
/// Larger windows stay loops.
constexpr int64_t mostUnrolledTaps = 25;

/// What one kind of op does with a window.
struct WindowRule {
  BinaryKind combiner;
  /// Adds one tap's input to the total. The index is the tap's, then the channel's.
  function_ref<Value(Value total, Value input, ArrayRef<Dim> tap, const Lanes &)> update;
  std::optional<PoolKind> mean;
};

class Windows {
public:
  Windows(KernelBuilder &builder, Operation *op, WindowAttr window, WindowRule rule)
      : builder(builder), op(op), window(window), rule(rule), input(getShape(op->getOperand(0))),
        output(getShape(op->getResult(0))), math(builder, getElementType(op->getResult(0))) {}

  void emit() {
    ArrayRef<Dim> rows = ArrayRef(output).drop_back(2);
    Dim length = output[rows.size()], workPerRow = length * output.back() * window.getTapCount();
    builder.distribute(product(rows), floorDiv(4 * elementsPerTask, max(workPerRow, 1)),
                       [&](const Dim &row) {
                         Shape pixel = delinearize(row, rows);
                         for (auto [position, size] : llvm::zip(pixel, rows))
                           position = builder.bind(builder.emit(position), size);
                         pixel.emplace_back();
                         builder.loop(0, length, length, [&](const Dim &column) {
                           pixel.back() = column;
                           emitPixel(pixel);
                         });
                       });
  }

private:
  /// The taps of one axis that fall in some range of positions.
  struct Taps {
    Dim origin, begin, end;
  };

  Taps findTaps(size_t axis, const Dim &position, const Dim &from, const Dim &to) const {
    Dim origin = position * window.getStride()[axis] - window.getLow()[axis];
    int64_t dilation = window.getDilation()[axis];
    return {origin, max(ceilDiv(from - origin, dilation), 0),
            min(ceilDiv(to - origin, dilation), window.getSize()[axis])};
  }

  void emitPixel(ArrayRef<Dim> pixel) {
    SmallVector<Taps> whole, clipped;
    Value isInterior = builder.isLess(0, 1);
    Dim divisor = 1;
    for (auto [axis, position] : llvm::enumerate(pixel.drop_front())) {
      Dim size = input[axis + 1];
      Taps taps = clipped.emplace_back(findTaps(axis, position, 0, size));
      whole.push_back({taps.origin, 0, window.getSize()[axis]});
      for (Value holds : {builder.isLess(-1, taps.origin),
                          builder.isLess(taps.origin + window.getSpan(axis) - 1, size)})
        isInterior = builder.createOrFold<arith::AndIOp>(isInterior, holds);
      if (rule.mean == PoolKind::PaddedMean)
        taps = findTaps(axis, position, 0 - window.getLow()[axis], size + window.getHigh()[axis]);
      if (rule.mean)
        divisor = divisor * builder.let(max(taps.end - taps.begin, 0));
    }

    Type type = getElementType(op->getResult(0));
    int64_t width = vectorsInFlight * builder.target.getLanes(type);
    builder.loopVectors(output.back(), width, [&](const Dim &channel, const Lanes &lanes) {
      auto combine = [&](ArrayRef<Taps> taps) {
        return Values{combineTaps(taps, pixel.front(), {}, channel, lanes,
                                  math.identity(rule.combiner, lanes.count))};
      };
      Value total = builder.branch(
          isInterior, [&] { return combine(whole); }, [&] { return combine(clipped); })[0];
      if (rule.mean)
        total = math.div(
            total,
            Arithmetic(builder, builder.getI64Type()).cast(builder.emit(divisor, lanes), type));
      Shape index(pixel);
      index.push_back(channel);
      ElementEmitter(builder, lanes).storeResults(op, index, total);
    });
  }

  /// Loops over the axes that `tap` does not have yet.
  Value combineTaps(ArrayRef<Taps> taps, const Dim &image, Shape tap, const Dim &channel,
                    const Lanes &lanes, Value total) {
    size_t axis = tap.size();
    if (axis == taps.size()) {
      Shape index = {image};
      for (auto [range, position, dilation] : llvm::zip(taps, tap, window.getDilation()))
        index.push_back(range.origin + position * dilation);
      index.push_back(channel);
      tap.push_back(channel);
      return rule.update(total, ElementEmitter(builder, lanes).emit(op->getOperand(0), index), tap,
                         lanes);
    }
    tap.emplace_back();
    auto step = [&](const Dim &position, ValueRange sum) {
      tap.back() = position;
      return Values{combineTaps(taps, image, tap, channel, lanes, sum[0])};
    };
    int64_t size = window.getSize()[axis];
    if (taps[axis].begin != 0 || taps[axis].end != size || window.getTapCount() > mostUnrolledTaps)
      return builder.reduce(taps[axis].begin, taps[axis].end, size, total, step)[0];
    for (int64_t position : llvm::seq(size))
      total = step(position, total)[0];
    return total;
  }

  KernelBuilder &builder;
  Operation *op;
  WindowAttr window;
  WindowRule rule;
  Shape input, output;
  Arithmetic math;
};

} // namespace

void schedulePool(KernelBuilder &builder, PoolOp op) {
  Arithmetic math(builder, getElementType(op));
  bool isMax = op.getKind() == PoolKind::Max;
  BinaryKind combiner = isMax ? BinaryKind::Max : BinaryKind::Add;
  auto update = [&](Value total, Value input, ArrayRef<Dim>, const Lanes &) {
    return math.binary(combiner, total, input);
  };
  Windows(builder, op, op.getWindow(),
          {combiner, update, isMax ? std::nullopt : std::optional(op.getKind())})
      .emit();
}

void scheduleDepthwise(KernelBuilder &builder, ConvOp op) {
  Arithmetic math(builder, getElementType(op));
  auto update = [&](Value total, Value input, ArrayRef<Dim> tap, const Lanes &lanes) {
    Shape index(tap);
    index.insert(index.end() - 1, 0);
    return math.multiplyAdd(input, ElementEmitter(builder, lanes).emit(op.getFilter(), index),
                            total);
  };
  Windows(builder, op, op.getWindow(), {BinaryKind::Add, update, std::nullopt}).emit();
}

} // namespace dropforge
