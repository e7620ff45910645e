// The schedule for the gradient of a depthwise filter. A task takes a vector of channels and a
// share of the image's lines, and sums each tap along one line at a time, while that line is in
// cache.

#include "codegen/CPU/Convolution.h"
#include "codegen/Schedules/Pooling.h"

namespace dropforge {

void scheduleDepthwiseGradient(KernelBuilder &builder, FilterGradientOp op) {
  WindowAttr window = op.getWindow();
  Shape image = getShape(op.getInput()), windows = getShape(op.getGradient()),
        taps(window.getSize());
  ArrayRef<Dim> lines = ArrayRef(windows).drop_back(2);
  size_t last = window.getRank() - 1;
  Arithmetic math(builder, getElementType(op));
  int64_t width = chooseChannelWidth(builder, getElementType(op)), tapCount = window.getTapCount();
  Value totals = builder.allocate(math.getRegisterType(), tapCount * width);
  Dim shares = getShape(op).front(), blocks = ceilDiv(image.back(), width);
  Shape task = builder.distribute({shares, blocks});

  auto addLine = [&](const Shape &line, const Dim &number, const Dim &channel, const Lanes &lanes) {
    Shape tap = builder.unravel(number, taps), source = line, target = line;
    auto getShift = [&](size_t axis) {
      return tap[axis] * window.getDilation()[axis] - window.getLow()[axis];
    };
    Value isInside = builder.isLess(0, 1);
    for (size_t axis : llvm::seq(last)) {
      source[axis + 1] = line[axis + 1] * window.getStride()[axis] + getShift(axis);
      isInside = builder.createOrFold<arith::AndIOp>(
          isInside, builder.isWithin(source[axis + 1], image[axis + 1]));
    }
    source.append({0, channel});
    target.append({0, channel});
    int64_t stride = window.getStride()[last];
    auto addPixel = [&](const Dim &position, ValueRange sum) {
      source[last + 1] = position * stride + getShift(last);
      target[last + 1] = position;
      ElementEmitter elements(builder, lanes);
      Value x = elements.emit(op.getInput(), source);
      return Values{math.multiplyAdd(x, elements.emit(op.getGradient(), target), sum[0])};
    };
    builder.when(isInside, [&] {
      Dim begin = max(ceilDiv(0 - getShift(last), stride), 0), offset = number * width + lanes.lane;
      Dim end = min(ceilDiv(image[last + 1] - getShift(last), stride), windows[last + 1]);
      // Each chunk starts from zero, since a long running sum would lose its small terms.
      auto addChunk = [&](const Dim &from, const Dim &to) {
        Value sum =
            builder.reduce(from, to, windows[last + 1], math.splat(0, lanes.count), addPixel)[0];
        builder.store(math.add(sum, builder.load(totals, offset, lanes)), totals, offset, lanes);
      };
      constexpr int64_t chunkPixels = 1024;
      Dim chunks = ceilDiv(windows[last + 1], chunkPixels);
      if (chunks == 1)
        return addChunk(begin, end);
      builder.loop(0, chunks, chunks, [&](const Dim &chunk) {
        addChunk(max(begin, chunk * chunkPixels), min(end, (chunk + 1) * chunkPixels));
      });
    });
  };

  Dim first = task[1] * width, divisor = builder.let(shares);
  Dim count = mod(image.back(), width) == 0 ? width : builder.let(min(image.back() - first, width));
  builder.loopVectors(
      blocks == 1 ? image.back() : count, width, [&](const Dim &, const Lanes &lanes) {
        auto forEachTap = [&](function_ref<void(Dim)> body) {
          builder.loop(0, tapCount, tapCount, body);
        };
        forEachTap([&](const Dim &tap) {
          builder.store(math.splat(0, lanes.count), totals, tap * width + lanes.lane, lanes);
        });
        builder.loop(floorDiv(task[0] * product(lines), divisor),
                     floorDiv((task[0] + 1) * product(lines), divisor), product(lines),
                     [&](const Dim &number) {
                       Shape line = builder.unravel(number, lines);
                       forEachTap(
                           [&](const Dim &tap) { addLine(line, tap, first + lanes.lane, lanes); });
                     });
        forEachTap([&](const Dim &tap) {
          Shape index = {task[0]};
          index.append(delinearize(tap, taps));
          index.append({0, first + lanes.lane});
          ElementEmitter(builder, lanes)
              .storeResults(op, index, builder.load(totals, tap * width + lanes.lane, lanes));
        });
      });
}

} // namespace dropforge
