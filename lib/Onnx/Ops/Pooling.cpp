// Converters for the pooling ops, and for MaxUnpool.

#include "lib/Onnx/Ops/Pooling.h"

#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Pool.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/ContribSchema.h"
#include "lib/Onnx/Ops/Shared/SlidingWindow.h"

namespace dropforge {
namespace {

/// The window of a pool.
struct PoolWindow {
  /// With the node's own padding.
  WindowAttr declared;
  /// With more padding at the end of an axis that is shorter than the window.
  WindowAttr extended;
};

/// Reads the window for an image with the spatial `sizes`. Published models meet images that are
/// smaller than a window, as in the OCR of a narrow crop. ONNX Runtime then rounds the number of
/// strides towards zero: a window that overhangs by less than a stride gives one result, and one
/// that overhangs by less than two gives none.
PoolWindow readPoolWindow(Node &node, ArrayRef<Dim> sizes) {
  constexpr StringLiteral rule = "the window must fit in the padded input";
  ShapeFacts &facts = node.facts;
  WindowAttr window = readWindow(node, sizes, readIntList(node, "kernel_shape", sizes.size(), 1),
                                 /*mustFit=*/false);
  if (StringRef(readAutoPad(node)).starts_with("SAME"))
    return {window, window};
  bool ceil = node.getFlag("ceil_mode");
  Shape high(window.getHigh());
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    int64_t span = window.getSpan(axis), stride = window.getStride()[axis];
    int64_t least = ceil ? span - stride + 1 : span;
    Dim padded = size + window.getLow()[axis] + high[axis];
    if (facts.isLessOrEqual(least, padded))
      continue;
    // This settles most padded windows, so that their models need no general variant.
    facts.requireLessOrEqual(1, size, "the input must not be empty");
    if (facts.assumeLessOrEqual(least, padded, rule))
      continue;
    facts.requireLessOrEqual(span - 2 * stride + 1, padded,
                             rule + ", or overhang it by less than two strides");
    if (!ceil)
      high[axis] = high[axis] + facts.shorten(mod(facts.max(span - padded, 0), stride));
  }
  return {window, window.withPadding(window.getLow(), high)};
}

PoolWindow readPoolWindow(Node &node) {
  return readPoolWindow(node, ArrayRef(getShape(node.getInputOfRank(0, 3))).drop_front(2));
}

/// Builds a `df.pool` of an image whose channels are last.
Value poolChannelsLast(Node &node, PoolKind kind, Value image, WindowAttr window) {
  Shape shape = getShape(image);
  bool ceil = node.getFlag("ceil_mode");
  llvm::copy(window.getOutputSizes(getSpatialSizes(image), ceil), shape.begin() + 1);
  // Exporters write an adaptive pool whose input already has the wanted size as a 1x1 window, which
  // is the identity.
  if (window.getTapCount() == 1 && !window.isPadded() && shape == getShape(image) &&
      llvm::product_of(window.getStride()) == 1)
    return image;
  Value result = node.graph.create<PoolOp>(getTensorType(shape, getElementType(image)), kind, image,
                                           window, ceil);
  if (node.facts.variant.isGeneral)
    for (Dim &size : MutableArrayRef(shape).drop_front().drop_back())
      size = node.facts.shorten(size);
  return node.graph.rebind(result, shape);
}

/// Builds a `df.pool`. Both `image` and the result have ONNX's layout, with the channels on axis 1.
Value buildPool(Node &node, PoolKind kind, Value image, WindowAttr window) {
  return toChannelsFirst(node.graph,
                         poolChannelsLast(node, kind, toChannelsLast(node.graph, image), window));
}

/// Builds MaxPool's `Indices` output: for each window, the position in the flattened input of the
/// first tap that equals its maximum, or is NaN.
Value findArgmax(Node &node, WindowAttr window, Value maxima) {
  GraphBuilder &graph = node.graph;
  Shape shape = getShape(node.getInput(0)), pooled = getShape(maxima);
  ArrayRef<Dim> sizes = ArrayRef(shape).drop_front(2);
  Dim area = product(sizes);
  int64_t last = getRank(maxima);
  Value positions = findTapPositions(graph, window, sizes, ArrayRef(pooled).drop_front(2));
  Value taps =
      graph.gather(graph.flattenFrom(node.getInput(0), 2), graph.clampIndex(positions, area), 2);
  Value wins = graph.binary(BinaryKind::Or,
                            graph.compare(Predicate::Eq, taps, graph.unsqueeze(maxima, last)),
                            graph.compare(Predicate::Ne, taps, taps));
  positions = graph.broadcast(positions, getShape(taps));
  Value winners = graph.squeeze(
      graph.reduce(ReduceKind::Min, graph.select(wins, positions, graph.splatSize(area, positions)),
                   last),
      last);
  auto number = [&](const Dim &size) { return graph.splatSize(size, winners); };
  // A `storage_order` of 1 asks for column-major positions within each image.
  if (node.getFlag("storage_order")) {
    Value rest = std::exchange(winners, number(0));
    for (const Dim &size : llvm::reverse(sizes)) {
      winners = graph.add(graph.mul(winners, number(size)), graph.remainder(rest, number(size)));
      rest = graph.div(rest, number(size));
    }
  }
  Value planes =
      graph.add(graph.mul(graph.iota(pooled, 0), number(shape[1])), graph.iota(pooled, 1));
  return graph.add(graph.mul(planes, number(area)), winners);
}

Outputs convertMaxPool(Node &node) {
  WindowAttr window = readPoolWindow(node).extended;
  Value maxima = buildPool(node, PoolKind::Max, node.getInput(0), window);
  return {maxima, node.hasOutput(1) ? findArgmax(node, window, maxima) : nullptr};
}

Outputs convertNhwcMaxPool(Node &node) {
  Value image = node.getInputOfRank(0, 3);
  return poolChannelsLast(node, PoolKind::Max, image,
                          readPoolWindow(node, getSpatialSizes(image)).extended);
}

Outputs convertAveragePool(Node &node) {
  Value image = toChannelsLast(node.graph, node.getInputOfRank(0, 3));
  return toChannelsFirst(node.graph, buildAveragePool(node, image));
}

/// Builds the Lp norm `sum(|x|^p)^(1/p)` of the node's input. `sum` adds up each window.
Value buildNorm(Node &node, function_ref<Value(Value)> sum) {
  GraphBuilder &graph = node.graph;
  Value input = node.getFloatInput(0, 2);
  double order = node.getVersion() < 2 ? node.getFloat("p") : double(node.getInt("p"));
  if (!(order > 0))
    refuse(DiagnosticCode::UnsupportedAttribute, "'p' must be positive, but is {0}",
           formatNumber(order));
  Value wide = graph.cast(input, widenHalf(getElementType(input)));
  Value total = sum(graph.pow(graph.unary(UnaryKind::Abs, wide), order));
  // The root's slope at 0 is infinite. This select changes no value, but gives a window of zeros a
  // gradient of 0, as in PyTorch, in place of NaN.
  total = graph.keepWhere(graph.compare(Predicate::Ne, total, 0), total);
  return graph.castBack(order == 2 ? graph.unary(UnaryKind::Sqrt, total)
                                   : graph.pow(total, 1 / order),
                        getElementType(input));
}

Outputs convertLpPool(Node &node) {
  GraphBuilder &graph = node.graph;
  return buildNorm(node, [&](Value powers) {
    // The sum is a mean times the number of taps. With `ceil_mode` the last window may reach past
    // the padding, and would divide by fewer taps, so the padding is extended to cover it.
    WindowAttr window = readPoolWindow(node).extended;
    Shape sizes(ArrayRef(getShape(powers)).drop_front(2)), high;
    Shape grid = window.getOutputSizes(sizes, node.getFlag("ceil_mode"));
    for (auto [axis, size] : llvm::enumerate(sizes))
      high.push_back(max((grid[axis] - 1) * window.getStride()[axis] + window.getSpan(axis) - size -
                             window.getLow()[axis],
                         0));
    Value means =
        buildPool(node, PoolKind::PaddedMean, powers,
                  node.getFlag("ceil_mode") ? window.withPadding(window.getLow(), high) : window);
    return graph.mul(means, double(window.getTapCount()));
  });
}

Value reduceImage(Node &node, ReduceKind kind, Value input) {
  return node.graph.reduce(kind, input, llvm::to_vector(llvm::seq<int64_t>(2, getRank(input))));
}

template <ReduceKind Kind>
Outputs convertGlobalPool(Node &node) {
  return reduceImage(node, Kind, node.getInputOfRank(0, 2));
}

Outputs convertGlobalLpPool(Node &node) {
  return buildNorm(node, [&](Value powers) { return reduceImage(node, ReduceKind::Sum, powers); });
}

Outputs convertMaxUnpool(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInputOfRank(0, 3);
  Shape shape = getShape(input);
  size_t rank = shape.size() - 2;
  Value indices =
      node.requireShape(node.getIndexInput(1), shape, "each element must have an index");
  SmallVector<int64_t> kernel = readIntList(node, "kernel_shape", rank, 1),
                       stride = readIntList(node, "strides", rank, 1),
                       pads = readIntList(node, "pads", 2 * rank, 0);
  for (auto [axis, size] : llvm::enumerate(MutableArrayRef(shape).drop_front(2)))
    size = node.facts.requireSize((size - 1) * stride[axis] + kernel[axis] - pads[axis] -
                                      pads[rank + axis],
                                  "the padding must leave a result");
  // The indices are positions in a tensor of the result's shape, so `output_shape` changes their
  // meaning.
  if (node.hasInput(2))
    shape = node.getSizesInput(2);
  indices = graph.create<CheckOp>(indices, graph.isIndex(indices, product(shape)),
                                  "index {} is outside a result of shape " + toString(shape));
  Value zeros = graph.filled(0, product(shape), getElementType(input));
  return graph.reshape(graph.scatter(ScatterKind::Set, input, zeros, indices, 0), shape);
}

} // namespace

Value buildAveragePool(Node &node, Value image) {
  auto [declared, extended] = readPoolWindow(node, getSpatialSizes(image));
  if (!node.getFlag("count_include_pad"))
    return poolChannelsLast(node, PoolKind::Mean, image, extended);
  if (extended == declared)
    return poolChannelsLast(node, PoolKind::PaddedMean, image, declared);
  // The node's own padding counts and the overhang does not, so the former joins the image.
  size_t rank = declared.getSize().size();
  Shape before(rank + 2), after(rank + 2), overhang(rank);
  for (size_t axis : llvm::seq(rank)) {
    before[axis + 1] = declared.getLow()[axis];
    after[axis + 1] = declared.getHigh()[axis];
    overhang[axis] = extended.getHigh()[axis] - declared.getHigh()[axis];
  }
  return poolChannelsLast(node, PoolKind::Mean, node.graph.pad(image, before, after),
                          declared.withPadding(Shape(rank), overhang));
}

void registerPoolingOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"AveragePool", convertAveragePool},
      {"GlobalAveragePool", convertGlobalPool<ReduceKind::Mean>},
      {"GlobalLpPool", convertGlobalLpPool},
      {"GlobalMaxPool", convertGlobalPool<ReduceKind::Max>},
      {"LpPool", convertLpPool},
      {"MaxPool", convertMaxPool},
      {"MaxUnpool", convertMaxUnpool},
  };
  registry.add(onnxDomain, ops);
  registry.add(withWindowAttributes(declareContribOp("NhwcMaxPool", "x"), /*needsKernel=*/true)
                   .Attr("ceil_mode", "", onnx::AttributeProto::INT, /*required=*/false),
               convertNhwcMaxPool);
}

} // namespace dropforge
