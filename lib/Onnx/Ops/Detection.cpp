// The ops of object detectors.

#include "lib/Onnx/Ops/Selection.h"
#include "lib/Onnx/Ops/Shared/Interpolation.h"
#include "lib/Onnx/Ops/Shared/LoopBuilder.h"
#include "lib/Onnx/Ops/Shared/SlidingWindow.h"

namespace dropforge {
namespace {

/// The extent of some boxes along one axis.
struct Span {
  Value low, high;
};

/// Each step keeps the best box that is left in each class of each image, and drops all that it
/// overlaps. Only the boxes above the threshold take part.
class Suppression {
public:
  explicit Suppression(Node &node)
      : node(node), graph(node.graph), scores(node.getFloatInput(1, 3)) {
    shape = getShape(scores);
    boxes =
        node.conform(node.getFloatInput(0), {shape[0], shape[2], 4}, "each score must have a box");
    if (shape.size() != 3)
      refuse("the scores must have 3 axes, but have shape {0}", toString(shape));
  }

  Value build() {
    Value alive = rankCandidates();
    Value limit = node.hasInput(2) ? graph.toIndices(node.getScalarInput(2))
                                   : graph.scalar(0, graph.builder.getI64Type());
    auto goesOn = [&](const Dim &step, Value left) {
      Value count = graph.reduceAll(ReduceKind::Sum, graph.toIndices(left));
      return graph.both(graph.compare(Predicate::Ne, count, 0),
                        graph.compare(Predicate::Lt, graph.splatSize(step, limit), limit));
    };
    Outputs loop = buildLoop(node, {goesOn(0, alive), alive}, 1,
                             [&](const Dim &step, ArrayRef<OnnxValue> carried) -> Outputs {
                               auto [left, kept] = keepBest(carried[1].tensor);
                               return {goesOn(step + 1, left), left, kept};
                             });
    return listKept(graph.moveAxis(loop[2].tensor, 0, 2));
  }

private:
  /// Sorts each class's boxes, as far as any class has candidates. Gives which are.
  Value rankCandidates() {
    Value isCandidate =
        node.hasInput(4)
            ? graph.compare(Predicate::Lt, graph.broadcast(readThreshold(4, scores), shape), scores)
            : graph.compare(Predicate::Eq, scores, scores);
    Value counts = graph.reduce(ReduceKind::Sum, graph.toIndices(isCandidate), 2);
    shape[2] = node.findSize(graph.reduceAll(ReduceKind::Max, counts));
    // NaN sorts last, which is behind even a candidate whose score is minus infinity.
    order =
        graph.sort(graph.select(isCandidate, graph.neg(scores), graph.splat(NAN, scores)), shape[2],
                   /*descending=*/false);
    for (int64_t axis : {0, 1}) {
      auto read = [&](int64_t coordinate) {
        return graph.gather(graph.pick(boxes, 2, coordinate), {graph.iota(shape, 0), order}, 0);
      };
      Value first = read(axis), second = read(axis + 2), half = graph.mul(second, 0.5);
      spans[axis] = node.getInt("center_point_box")
                        ? Span{graph.sub(first, half), graph.add(first, half)}
                        : Span{graph.min(first, second), graph.max(first, second)};
    }
    return graph.compare(Predicate::Lt, graph.iota(shape, 2), counts);
  }

  /// Gives which are alive afterwards, and the index of each box that is kept, or -1.
  std::pair<Value, Value> keepBest(Value alive) {
    Value ranks = graph.iota(shape, 2);
    Value best = graph.reduce(ReduceKind::Min,
                              graph.select(alive, ranks, graph.splatSize(shape[2], ranks)), 2);
    auto ofBest = [&](Value all) {
      return graph.gatherAlong(all, graph.clampIndex(best, shape[2]), 2);
    };
    Value overlap = graph.splat(1, spans[0].low), area = overlap;
    for (auto [low, high] : spans) {
      Value shared = graph.sub(graph.min(high, ofBest(high)), graph.max(low, ofBest(low)));
      overlap = graph.mul(graph.unary(UnaryKind::Relu, shared), overlap);
      area = graph.mul(graph.sub(high, low), area);
    }
    Value ratio = graph.div(overlap, graph.sub(graph.add(area, ofBest(area)), overlap));
    Value threshold =
        node.hasInput(3) ? readThreshold(3, ratio) : graph.scalar(0, getElementType(ratio));
    Value isNear = graph.compare(Predicate::Lt, graph.broadcast(threshold, shape), ratio);
    Value left = graph.both(graph.both(alive, graph.unary(UnaryKind::Not, isNear)),
                            graph.compare(Predicate::Ne, ranks, best));
    Value kept = graph.select(graph.isIndex(best, shape[2]), ofBest(order), graph.splat(-1, best));
    return {left, graph.squeeze(kept, 2)};
  }

  /// From `[images, classes, steps]` to a row of image, class and box for each that is kept.
  Value listKept(Value kept) {
    Value positions = findTrue(node, graph.compare(Predicate::Ne, kept, -1));
    SmallVector<Value> columns;
    for (Value table : {graph.iota(getShape(kept), 0), graph.iota(getShape(kept), 1), kept})
      columns.push_back(
          graph.unsqueeze(graph.gather(graph.flattenFrom(table, 0), positions, 0), 1));
    return graph.concat(columns, 1);
  }

  Value readThreshold(size_t position, Value like) {
    return graph.cast(node.getScalarInput(position), getElementType(like));
  }

  Node &node;
  GraphBuilder &graph;
  Value scores, boxes, order;
  Shape shape;
  std::array<Span, 2> spans;
};

Outputs convertNonMaxSuppression(Node &node) {
  node.declareSettings(0);
  return Suppression(node).build();
}

/// The input, with its channels last and in a type that is wide enough to compute in.
Value readFeatures(Node &node) {
  Value input = node.getFloatInput(0, 4);
  if (getRank(input) != 4)
    refuse("the input must have 4 axes, but has shape {0}", toString(getShape(input)));
  for (Shape whole = getShape(input); const Dim &size : llvm::drop_begin(whole, 2))
    node.facts.requireLessOrEqual(1, size, "the image must not be empty");
  return node.graph.cast(toChannelsLast(node.graph, input), widenHalf(getElementType(input)));
}

Value readRegions(Node &node, int64_t columns, Type type) {
  Value regions = node.getFloatInput(1, 2);
  return node.graph.cast(
      node.conform(regions, {getShape(regions)[0], columns}, "each region must be one row"), type);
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

  // The samples are `[regions, rows, columns, down, across]`.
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
            : max(node.findSize(graph.reduceAll(ReduceKind::Max, graph.toIndices(perBin))), 1);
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
    Value isNear = graph.both(graph.compare(Predicate::Le, graph.splat(-1, x), x),
                              graph.compare(Predicate::Le, x, graph.splatSize(size, x)));
    for (Tap &tap : axes.emplace_back(findTaps(graph, graph.clampIndex(x, size))))
      tap.isCounted = graph.both(isNear, isOwn);
    isUsed = isUsed ? graph.both(graph.broadcast(isUsed, shape), isOwn) : isOwn;
  }
  Value examples = node.conform(node.getIndexInput(2), count, "each region must have one image");
  // For `max`, ONNX's tests and ONNX Runtime take the largest weighted corner, and not their sum.
  Value samples = sample(graph, image, graph.broadcast(perRegion(examples), shape), axes,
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

/// Takes the maximum down each bin's rows, and then across its columns.
Outputs convertMaxRoiPool(Node &node) {
  GraphBuilder &graph = node.graph;
  Value image = readFeatures(node), regions = readRegions(node, 5, getElementType(image));
  SmallVector<int64_t> bins = getList(node, "pooled_shape", 2, 1);
  Value result = graph.gather(image, graph.toIndices(graph.pick(regions, 1, 0)), 0);
  for (int64_t axis : {1, 2}) {
    Shape shape = getShape(result), own(5, 1);
    shape.insert(shape.begin() + axis, bins[axis - 1]);
    for (int64_t kept : {int64_t(0), axis, axis + 1})
      own[kept] = shape[kept];
    auto read = [&](int64_t column) { // It rounds halves away from zero.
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

void addDetectionConverters(ConverterTable &table) {
  table.insert({
      {"MaxRoiPool", convertMaxRoiPool},
      {"NonMaxSuppression", convertNonMaxSuppression},
      {"RoiAlign", convertRoiAlign},
  });
}

} // namespace dropforge
