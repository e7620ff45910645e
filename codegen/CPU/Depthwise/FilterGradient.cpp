// The CPU's schedule for the gradient of a depthwise filter. For each tap and channel, that is the
// sum over all output pixels of the gradient times the input under the tap.
//
// The lanes run along the channels. A task takes a few vectors of channels, and one share of the
// output's *lines*, which run along the last spatial axis. It keeps a sum for each tap on its
// stack, and goes over a line once for each tap while that line is in cache. The op's first axis
// numbers the shares, and a later kernel adds them up.

#include "codegen/CPU/Convolution.h"
#include "codegen/CPU/CpuBuilder.h"
#include "codegen/Schedules/SlidingWindow.h"

namespace dropforge {

void scheduleDepthwiseFilterGradient(KernelBuilder &builder, FilterGradientOp op) {
  WindowAttr window = op.getWindow();
  Shape image = getShape(op.getInput()), outputs = getShape(op.getGradient()),
        taps(window.getSize());
  ArrayRef<Dim> lines = ArrayRef(outputs).drop_back(2);
  size_t last = window.getRank() - 1;
  Arithmetic math(builder, getElementType(op));
  int64_t width = chooseChannelWidth(builder, getElementType(op)), tapCount = window.getTapCount();
  Value sums = builder.allocateStack(math.getRegisterType(), tapCount * width);
  Dim shares = getShape(op).front(), channelBlocks = ceilDiv(image.back(), width);
  Shape task = builder.distribute({shares, channelBlocks});

  // Adds one line's terms to the sum of tap `number`.
  auto addLine = [&](const Shape &line, const Dim &number, const Dim &channel, const Lanes &lanes) {
    Shape tap = builder.unravel(number, taps), inputIndex = line, outputIndex = line;
    auto getTapOffset = [&](size_t axis) {
      return tap[axis] * window.getDilation()[axis] - window.getLow()[axis];
    };
    // Along the other spatial axes, the tap is inside the image for the whole line or not at all.
    Value isInside = builder.emitBool(true);
    for (size_t axis : llvm::seq(last)) {
      inputIndex[axis + 1] = line[axis + 1] * window.getStride()[axis] + getTapOffset(axis);
      isInside = builder.createOrFold<arith::AndIOp>(
          isInside, builder.isWithin(inputIndex[axis + 1], image[axis + 1]));
    }
    inputIndex.append({0, channel});
    outputIndex.append({0, channel});
    int64_t stride = window.getStride()[last];
    auto addPixel = [&](const Dim &position, ValueRange sum) {
      inputIndex[last + 1] = position * stride + getTapOffset(last);
      outputIndex[last + 1] = position;
      ElementEmitter elements(builder, lanes);
      Value x = elements.emit(op.getInput(), inputIndex);
      return Values{math.multiplyAdd(x, elements.emit(op.getGradient(), outputIndex), sum[0])};
    };
    builder.when(isInside, [&] {
      // The pixels of the line for which the tap is not in the padding.
      Dim begin = max(ceilDiv(0 - getTapOffset(last), stride), 0),
          offset = number * width + lanes.lane;
      Dim end = min(ceilDiv(image[last + 1] - getTapOffset(last), stride), outputs[last + 1]);
      // Each chunk starts from zero, since a long running sum would round away its small terms.
      auto addChunk = [&](const Dim &from, const Dim &to) {
        Value sum = builder.loopCarrying(from, to, outputs[last + 1], math.splat(0, lanes.count),
                                         addPixel)[0];
        builder.store(math.add(sum, builder.load(sums, offset, lanes)), sums, offset, lanes);
      };
      constexpr int64_t chunkPixels = 1024;
      Dim chunks = ceilDiv(outputs[last + 1], chunkPixels);
      if (chunks == 1)
        return addChunk(begin, end);
      builder.loop(0, chunks, chunks, [&](const Dim &chunk) {
        addChunk(max(begin, chunk * chunkPixels), min(end, (chunk + 1) * chunkPixels));
      });
    });
  };

  Dim first = task[1] * width, divisor = builder.let(shares);
  Dim count = mod(image.back(), width) == 0 ? width : builder.let(min(image.back() - first, width));
  // This loop has one iteration. It provides the lanes, of which the last block may have fewer.
  builder.loopVectors(
      channelBlocks == 1 ? image.back() : count, width, [&](const Dim &, const Lanes &lanes) {
        auto forEachTap = [&](function_ref<void(Dim)> body) {
          builder.loop(0, tapCount, tapCount, body);
        };
        forEachTap([&](const Dim &tap) {
          builder.store(math.splat(0, lanes.count), sums, tap * width + lanes.lane, lanes);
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
              .storeResults(op, index, builder.load(sums, tap * width + lanes.lane, lanes));
        });
      });
}

} // namespace dropforge
