#include "codegen/CPU/Winograd/DirectConv.h"

#include "codegen/CPU/RowVectors.h"

namespace dropforge {
namespace {

class DirectPixelEmitter {
public:
  DirectPixelEmitter(KernelBuilder &builder, const DirectConv &conv, int64_t taps,
                     const DirectPixel &pixel)
      : builder(builder), conv(conv), pixel(pixel), math(builder, getElementType(conv.image)),
        taps(taps), width(builder.target.getLanes(getElementType(conv.image))) {}

  /// Multiplies the pixel's window by each micro-panel of the filter that has some of its channels.
  void convolve() {
    // The packed filter is `[taps * taps * groups, micro-panels, input channels, NR]`.
    SmallVector<int64_t> packed = *getStatic(getShape(conv.factor));
    int64_t groups = packed[0] / (taps * taps), panels = packed[1], depth = packed[2],
            nr = packed[3];
    Dim columns = floorDiv(getShape(conv.op->getResult(0)).back(), groups);
    auto [firstGroup, endGroup] = getGroups(columns);
    auto getPanel = [&](const Dim &group, const Dim &channel) {
      return group * panels + floorDiv(pixel.firstChannel + channel - group * columns, nr);
    };
    // The first and the last micro-panel may overhang the pixel's channels, so the buffer has NR to
    // spare at each end. A group's last micro-panel is padded, and the next group overwrites that.
    Value sums = builder.allocateStack(math.getRegisterType(), pixel.channels + 2 * nr);
    auto multiplyPanel = [&](const Dim &number) {
      Shape at = builder.unravel(number, {groups, panels});
      Lanes lanes = builder.makeLanes(nr);
      auto addTap = [&](const Dim &tap, ValueRange before) {
        auto [buffer, start] = locateTap(tap);
        return builder.loopCarrying(0, depth, depth, before, [&](const Dim &k, ValueRange sum) {
          Value x = math.fromStorage(builder.load(buffer, start + at[0] * depth + k, lanes));
          Value weights = ElementEmitter(builder, lanes)
                              .emit(conv.factor, {tap * groups + at[0], at[1], k, lanes.lane});
          return Values{math.multiplyAdd(x, weights, sum[0])};
        });
      };
      Value sum = builder.loopCarrying(0, taps * taps, taps * taps, math.splat(0, nr), addTap)[0];
      Dim position = at[0] * columns + at[1] * nr - pixel.firstChannel;
      builder.store(sum, sums, nr + position + lanes.lane, lanes);
    };
    auto fill = [&](RowFunction element) {
      builder.loopVectors(pixel.channels, width, [&](const Dim &channel, const Lanes &lanes) {
        builder.store(element(channel, lanes), pixel.buffer, pixel.offset + channel, lanes);
      });
    };
    auto multiply = [&] {
      builder.loop(getPanel(firstGroup, 0), getPanel(endGroup - 1, pixel.channels - 1) + 1,
                   groups * panels, multiplyPanel);
      fill([&](const Dim &channel, const Lanes &lanes) {
        return builder.load(sums, nr + channel, lanes);
      });
    };
    // A window of zeros never reaches the bound, and a sparse image has many. Testing for one is
    // far cheaper than multiplying it.
    Value hasTerms = builder.branch(
        pixel.isFinite,
        [&] {
          return Values{hasNonZeroInput(firstGroup * depth, (endGroup - firstGroup) * depth)};
        },
        [&] { return Values{builder.emitBool(true)}; })[0];
    builder.when(hasTerms, multiply, [&] {
      fill([&](const Dim &, const Lanes &lanes) { return math.splat(0, lanes.count); });
    });
  }

  /// Sums input times gradient over every window of the batch. That sum is long, and so in `f64`.
  void sumFilterGradient() {
    Shape image = getShape(conv.image), windows = getShape(conv.factor);
    Dim depth = getShape(conv.op->getResult(0)).front(), groups = floorDiv(image.back(), depth),
        columns = floorDiv(windows.back(), groups);
    Type f64 = builder.getF64Type();
    Arithmetic wide(builder, f64);
    Value sums = builder.allocateStack(f64, pixel.channels);
    builder.loopVectors(pixel.channels, width, [&](const Dim &channel, const Lanes &lanes) {
      builder.store(wide.splat(0, lanes.count), sums, channel, lanes);
    });

    auto addWindow = [&](const Dim &group, const Dim &example, const Dim &row, const Dim &column) {
      Dim y = row + pixel.index[1] - conv.low[0], x = column + pixel.index[2] - conv.low[1];
      auto read = [&] {
        return Values{ElementEmitter(builder, Lanes())
                          .emit(conv.image, {example, y, x, group * depth + pixel.index[0]})};
      };
      Value zero = math.splat(0, 1);
      Value input = builder.branch(isInImage(y, x), read, [&] { return Values{zero}; })[0];
      // Those of the pixel's channels that belong to this group.
      Dim begin = 0, end = pixel.channels;
      if (groups != 1) {
        begin = max(group * columns - pixel.firstChannel, 0);
        end = min((group + 1) * columns - pixel.firstChannel, end);
      }
      auto addVector = [&](const Dim &position, const Lanes &lanes) {
        Dim channel = begin + position;
        Value dy = ElementEmitter(builder, lanes)
                       .emit(conv.factor, {example, row, column, pixel.firstChannel + channel});
        Value sum = wide.multiplyAdd(builder.broadcast(math.cast(input, f64), lanes.count),
                                     math.cast(dy, f64), builder.load(sums, channel, lanes));
        builder.store(sum, sums, channel, lanes);
      };
      // Skipping zeros matters, because an input channel that a ReLU leaves nearly all zero needs
      // this repair in ordinary training.
      Value isZero = builder.isAnyLane(math.compare(Predicate::Eq, input, zero));
      builder.when(
          builder.createOrFold<arith::AndIOp>(isZero, pixel.isFinite), [] {},
          [&] { builder.loopVectors(builder.let(end - begin), width, addVector); });
    };
    auto [firstGroup, endGroup] = getGroups(columns);
    builder.loop(firstGroup, endGroup, groups, [&](const Dim &group) {
      builder.loop(0, windows[0] * windows[1], windows[0] * windows[1], [&](const Dim &line) {
        Shape at = builder.unravel(line, ArrayRef(windows).take_front(2));
        builder.loop(0, windows[2], windows[2],
                     [&](const Dim &column) { addWindow(group, at[0], at[1], column); });
      });
    });
    builder.loopVectors(pixel.channels, width, [&](const Dim &channel, const Lanes &lanes) {
      Value sum = wide.cast(builder.load(sums, channel, lanes), getElementType(conv.image));
      builder.store(sum, pixel.buffer, pixel.offset + channel, lanes);
    });
  }

private:
  Value isInImage(const Dim &y, const Dim &x) {
    Shape shape = getShape(conv.image);
    Value hasRow = builder.isWithin(y, shape[1]);
    return builder.createOrFold<arith::AndIOp>(hasRow, builder.isWithin(x, shape[2]));
  }

  /// The half-open range of the groups that the pixel's channels overlap. Each has `columns`
  /// outputs.
  std::pair<Dim, Dim> getGroups(const Dim &columns) const {
    if (columns == getShape(conv.op->getResult(0)).back())
      return {0, 1};
    return {floorDiv(pixel.firstChannel, columns),
            ceilDiv(pixel.firstChannel + pixel.channels, columns)};
  }

  /// The buffer and offset of the input pixel under `tap`. In the padding they point at zeros.
  std::pair<Value, Dim> locateTap(const Dim &tap) {
    Shape shape = getShape(conv.image), shift = builder.unravel(tap, {taps, taps});
    Dim y = pixel.index[1] + shift[0] - conv.low[0], x = pixel.index[2] + shift[1] - conv.low[1];
    Value image = builder.getBuffer(conv.image), isInside = isInImage(y, x);
    return builder.selectOrPadding(isInside, image, linearize({pixel.index[0], y, x, 0}, shape),
                                   builder.getZeros(image, shape.back().getConstantTerm()));
  }

  /// Whether the window has anything but zeros in `inputs` channels, from `firstInput` on.
  Value hasNonZeroInput(const Dim &firstInput, const Dim &inputs) {
    auto addTap = [&](const Dim &tap, ValueRange total) {
      auto [buffer, start] = locateTap(tap);
      auto read = [&](const Dim &k, const Lanes &lanes) {
        return math.unary(UnaryKind::Abs,
                          math.fromStorage(builder.load(buffer, start + firstInput + k, lanes)));
      };
      return Values{
          accumulateRow(builder, math, BinaryKind::Add, builder.let(inputs), total[0], read)};
    };
    Value zeros = math.splat(0, 2 * width);
    return builder.isAnyLane(math.compare(
        Predicate::Ne, builder.loopCarrying(0, taps * taps, taps * taps, zeros, addTap)[0], zeros));
  }

  KernelBuilder &builder;
  const DirectConv &conv;
  const DirectPixel &pixel;
  Arithmetic math;
  int64_t taps, width;
};

} // namespace

void emitDirectPixel(KernelBuilder &builder, const DirectConv &conv, int64_t taps,
                     const DirectPixel &pixel) {
  DirectPixelEmitter emitter(builder, conv, taps, pixel);
  if (conv.isFilterGradient)
    emitter.sumFilterGradient();
  else
    emitter.convolve();
}

} // namespace dropforge
