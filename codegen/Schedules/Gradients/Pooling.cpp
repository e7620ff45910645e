// The schedules for `df.pool_gradient`, and for `df.pool_argmax`, which tells it the tap that held
// each window's maximum.

#include "codegen/Schedules/SlidingWindow.h"

#include "dropforge/IR/Ops/Pool.h"

namespace dropforge {
namespace {

/// The obvious loop would scatter each window's gradient to its inputs. This one gathers: each
/// input pixel sums over the windows that cover it. Each element is then written once, by one task,
/// so the kernel can have an epilogue, such as the gradient of the ReLU before the pool.
class PoolGradient {
public:
  PoolGradient(KernelBuilder &builder, PoolGradientOp op)
      : builder(builder), op(op), window(op.getWindow()), image(getShape(op)),
        outputs(getShape(op.getGradient())), math(builder, getElementType(op)) {}

  void emit(ArrayRef<Dim> index, const Lanes &lanes) {
    Value sum = sumWindows(index, {index.front()}, {}, lanes, math.splat(0, lanes.count));
    ElementEmitter(builder, lanes).storeResults(op, index, sum);
  }

private:
  /// Emits the loops over the windows that cover the input element at `index`, one axis for each
  /// level of recursion. Along the axes that are already open, `output` is the window's position,
  /// and `tap` the element's position in the window.
  Value sumWindows(ArrayRef<Dim> index, Shape output, Shape tap, const Lanes &lanes, Value sum) {
    size_t axis = tap.size();
    if (axis == window.getRank())
      return math.add(sum, emitContribution(output, tap, index.back(), lanes));
    int64_t stride = window.getStride()[axis], dilation = window.getDilation()[axis];
    Dim padded = index[axis + 1] + window.getLow()[axis];
    Dim begin = builder.let(max(ceilDiv(padded - window.getSpan(axis) + 1, stride), 0));
    Dim end = builder.let(min(floorDiv(padded, stride) + 1, outputs[axis + 1]));
    output.emplace_back();
    tap.emplace_back();
    return builder.loopCarrying(
        begin, end, outputs[axis + 1], sum, [&](const Dim &position, ValueRange carried) {
          Dim distance = builder.let(padded - position * stride);
          output.back() = position;
          tap.back() = floorDiv(distance, dilation);
          // A dilated window can span the element and still have no tap on it.
          return builder.branch(
              builder.isLess(mod(distance, dilation), 1),
              [&] { return Values{sumWindows(index, output, tap, lanes, carried[0])}; },
              [&] { return Values(carried); });
        })[0];
  }

  /// What the window at `output` adds to the gradient of the input under its `tap`.
  Value emitContribution(const Shape &output, ArrayRef<Dim> tap, const Dim &channel,
                         const Lanes &lanes) {
    ElementEmitter elements(builder, lanes);
    Shape index = output;
    index.push_back(channel);
    Value dy = elements.emit(op.getGradient(), index);
    if (!op.getArgmax()) {
      Value count = builder.emit(countTaps(builder, window, op.getKind(), image, output), Lanes());
      return math.div(dy, builder.broadcast(math.fromIndices(count), lanes.count));
    }
    Arithmetic tapMath(builder, getElementType(op.getArgmax()));
    Value tapNumber =
        tapMath.fromIndices(builder.emit(linearize(tap, Shape(window.getSize())), Lanes()));
    Value isArgmax = tapMath.compare(Predicate::Eq, elements.emit(op.getArgmax(), index),
                                     builder.broadcast(tapNumber, lanes.count));
    return math.select(isArgmax, dy, math.splat(0, lanes.count));
  }

  KernelBuilder &builder;
  PoolGradientOp op;
  WindowAttr window;
  Shape image, outputs;
  Arithmetic math;
};

} // namespace

static void schedulePoolGradient(KernelBuilder &builder, PoolGradientOp op) {
  constexpr int64_t workPerElement = 4;
  PoolGradient gradient(builder, op);
  builder.forEachPixel(getShape(op), getElementType(op), workPerElement, /*joinsPixels=*/false,
                       std::bind_front(&PoolGradient::emit, &gradient));
}

static void schedulePoolArgmax(KernelBuilder &builder, PoolArgmaxOp op) {
  Arithmetic math(builder, getElementType(op.getInput())), tapMath(builder, getElementType(op));
  // The accumulators are the best tap's number and its value. The value starts as NaN, with which
  // every comparison is false, so the first tap inside the image always replaces it.
  auto start = [&](const Dim &, const Lanes &lanes) {
    return Values{tapMath.splat(0, lanes.count), math.splat(NAN, lanes.count)};
  };
  auto update = [&](ValueRange best, Value input, ArrayRef<Dim> tap, const Lanes &lanes) {
    Dim number = linearize(tap.drop_back(), Shape(op.getWindow().getSize()));
    Value tapNumber =
        builder.broadcast(tapMath.fromIndices(builder.emit(number, Lanes())), lanes.count);
    Value keepsBest = math.compare(Predicate::Le, input, best[1]);
    return Values{tapMath.select(keepsBest, best[0], tapNumber),
                  math.select(keepsBest, best[1], input)};
  };
  emitSlidingWindow(builder, op, op.getWindow(), {start, update, std::nullopt});
}

static const RegisterSchedule<PoolGradientOp> poolGradientSchedule({.emit = schedulePoolGradient});
static const RegisterSchedule<PoolArgmaxOp> poolArgmaxSchedule({.emit = schedulePoolArgmax});

} // namespace dropforge
