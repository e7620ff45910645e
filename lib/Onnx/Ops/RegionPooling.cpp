// Converters for RoiAlign and MaxRoiPool, which pool each region of interest of a feature map to a
// fixed size.

#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/Interpolation.h"
#include "lib/Onnx/Ops/Shared/SlidingWindow.h"

namespace dropforge {
namespace {

/// Returns the feature map with its channels last, and in float32 if it is in half precision.
Value readFeatures(Node &node) {
  Value input = node.getFloatInput(0, 4);
  if (getRank(input) != 4)
    refuse("the input must have 4 axes, but has shape {0}", toString(getShape(input)));
  Dim hasRegions = min(getShape(node.getInputOfRank(1, 2))[0], 1);
  for (Shape whole = getShape(input); const Dim &size : llvm::drop_begin(whole, 2))
    node.facts.requireLessOrEqual(hasRegions, size, "the image must not be empty");
  return node.graph.cast(toChannelsLast(node.graph, input), widenHalf(getElementType(input)));
}

/// Returns the regions of interest as a matrix of `type`, with `columns` numbers for each.
Value readRegions(Node &node, int64_t columns, Type type) {
  Value regions = node.getFloatInput(1, 2);
  return node.graph.cast(
      node.requireShape(regions, {getShape(regions)[0], columns}, "each region must be one row"),
      type);
}

Outputs convertRoiAlign(Node &node) {
  GraphBuilder &graph = node.graph;
  Value image = readFeatures(node), regions = readRegions(node, 4, getElementType(image));
  Dim count = getShape(regions)[0];
  bool isCentred = node.getVersion() >= 16 &&
                   node.getChoice("coordinate_transformation_mode",
                                  {"half_pixel", "output_half_pixel"}) == "half_pixel";
  bool isMax = node.getChoice("mode", {"avg", "max"}) == "max";
  int64_t ratio = node.getInt("sampling_ratio");
  auto perRegion = [&](Value vector) { return graph.reshape(vector, {count, 1, 1, 1, 1}); };

  // Each output pixel (a bin) pools a grid of bilinear samples, so the samples are `[regions,
  // outputRows, outputColumns, gridRows, gridColumns]`. Without a `sampling_ratio` each region has
  // its own grid size. All then get the largest, and `isOwn` masks the excess.
  Shape shape = {count, node.getInt("output_height"), node.getInt("output_width"), 1, 1};
  if (!isKnownLess(0, min(shape[1], shape[2])))
    refuse("the output's size must be positive, but is {0} by {1}", shape[1].str(), shape[2].str());
  SmallVector<Taps> axes;
  Value total = graph.filled(1, count, getElementType(image)), isUsed;
  for (int64_t axis : {0, 1}) {
    auto read = [&](int64_t column) {
      return graph.add(graph.mul(graph.pick(regions, 1, column), node.getFloat("spatial_scale")),
                       isCentred ? -0.5 : 0);
    };
    Value start = read(1 - axis), length = graph.sub(read(3 - axis), start);
    if (!isCentred)
      length = graph.max(length, graph.splat(1, length));
    Value bin = graph.div(length, graph.splatSize(shape[1 + axis], length));
    Value perBin = ratio > 0 ? graph.splat(double(ratio), bin) : graph.unary(UnaryKind::Ceil, bin);
    shape[3 + axis] =
        ratio > 0
            ? ratio
            : max(node.bindSize(graph.reduceAll(ReduceKind::Max, graph.toIndices(perBin))), 1);
    Value divisor = graph.max(perBin, graph.splat(1, perBin));
    total = graph.mul(divisor, total);

    Shape own = {count, 1, 1, 1, 1};
    own[1 + axis] = shape[1 + axis];
    own[3 + axis] = shape[3 + axis];
    auto number = [&](int64_t along) {
      return graph.cast(graph.iota(own, along), getElementType(image));
    };
    Value x = graph.add(graph.mul(number(1 + axis), perRegion(bin)), perRegion(start));
    x = graph.add(x, graph.div(graph.mul(graph.add(number(3 + axis), 0.5), perRegion(bin)),
                               perRegion(divisor)));
    Dim size = getShape(image)[1 + axis];
    Value isOwn = graph.compare(Predicate::Lt, number(3 + axis), perRegion(perBin));
    Value isClose = graph.both(graph.compare(Predicate::Le, graph.splat(-1, x), x),
                               graph.compare(Predicate::Le, x, graph.splatSize(size, x)));
    for (Tap &tap : axes.emplace_back(findTaps(graph, graph.clampIndex(x, size))))
      tap.isCounted = graph.both(isClose, isOwn);
    isUsed = isUsed ? graph.both(graph.broadcast(isUsed, shape), isOwn) : isOwn;
  }
  Value examples =
      node.requireShape(node.getIndexInput(2), count, "each region must have one image");
  // In `max` mode, ONNX's tests and ONNX Runtime take the largest of a sample's four weighted
  // corners, and not the interpolated value.
  Value samples = sampleImage(graph, image, graph.broadcast(perRegion(examples), shape), axes,
                              isMax ? BinaryKind::Max : BinaryKind::Add);
  Value pooled;
  if (isMax) {
    isUsed = graph.broadcast(graph.unsqueeze(isUsed, 5), getShape(samples));
    pooled = graph.reduce(ReduceKind::Max,
                          graph.select(isUsed, samples, graph.splat(-HUGE_VAL, samples)), {3, 4});
    pooled = graph.keepWhere(graph.compare(Predicate::Ne, pooled, -HUGE_VAL), pooled);
  } else {
    pooled = graph.div(graph.reduce(ReduceKind::Sum, samples, {3, 4}),
                       graph.unsqueeze(perRegion(total), 5));
  }
  return toChannelsFirst(
      graph, graph.cast(graph.flattenFrom(pooled, 3), getElementType(node.getInput(0))));
}

/// The maximum over a bin is separable: this reduces the rows first, and then the columns. Each
/// reduction covers the whole axis, with the pixels outside the bin masked.
Outputs convertMaxRoiPool(Node &node) {
  GraphBuilder &graph = node.graph;
  Value image = readFeatures(node), regions = readRegions(node, 5, getElementType(image));
  SmallVector<int64_t> bins = readIntList(node, "pooled_shape", 2, 1);
  Value result = graph.gather(image, graph.toIndices(graph.pick(regions, 1, 0)), 0);
  for (int64_t axis : {1, 2}) {
    Shape shape = getShape(result), own(5, 1);
    shape.insert(shape.begin() + axis, bins[axis - 1]);
    for (int64_t kept : {int64_t(0), axis, axis + 1})
      own[kept] = shape[kept];
    // Reads one coordinate of each region, scaled and rounded. Halves round away from zero.
    auto read = [&](int64_t column) {
      Value x = graph.mul(graph.pick(regions, 1, column), node.getFloat("spatial_scale"));
      Value whole = graph.unary(UnaryKind::Floor, graph.add(graph.unary(UnaryKind::Abs, x), 0.5));
      return graph.reshape(graph.mul(whole, graph.unary(UnaryKind::Sign, x)),
                           {shape[0], 1, 1, 1, 1});
    };
    auto number = [&](int64_t along) {
      return graph.cast(graph.iota(own, along), getElementType(image));
    };
    Value start = read(3 - axis), length = graph.add(graph.sub(read(5 - axis), start), 1);
    Value bin = graph.div(graph.max(length, graph.splat(1, length)),
                          graph.splat(double(bins[axis - 1]), length));
    Value x = graph.sub(number(axis + 1), start);
    Value first = graph.unary(UnaryKind::Floor, graph.mul(number(axis), bin));
    Value end = graph.unary(UnaryKind::Ceil, graph.mul(graph.add(number(axis), 1), bin));
    Value isInBin =
        graph.both(graph.compare(Predicate::Le, first, x), graph.compare(Predicate::Lt, x, end));
    Value spread = graph.broadcast(graph.unsqueeze(result, axis), shape);
    spread = graph.select(graph.broadcast(isInBin, shape), spread, graph.splat(-HUGE_VAL, spread));
    result = graph.squeeze(graph.reduce(ReduceKind::Max, spread, axis + 1), axis + 1);
  }
  result = graph.keepWhere(graph.compare(Predicate::Ne, result, -HUGE_VAL), result);
  return toChannelsFirst(graph, graph.cast(result, getElementType(node.getInput(0))));
}

} // namespace

void registerRegionPoolingOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"MaxRoiPool", convertMaxRoiPool},
      {"RoiAlign", convertRoiAlign},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
