// Ops that read an image where another input says.

#include "lib/Onnx/Ops/Shared/Interpolation.h"
#include "lib/Onnx/Ops/Shared/SlidingWindow.h"

namespace dropforge {
namespace {

class GridAxis {
public:
  GridAxis(Node &node, Dim size)
      : node(node), graph(node.graph), size(std::move(size)),
        alignsCorners(node.getInt("align_corners")),
        padding(node.getChoice("padding_mode", {"zeros", "border", "reflection"})) {}

  /// For coordinates of which -1 and 1 are the image's edges.
  Taps findPixels(Value coordinates) {
    std::string mode =
        node.getChoice("mode", {"nearest", "linear", "bilinear", "cubic", "bicubic"});
    Value x = graph.mul(graph.mul(graph.add(coordinates, 1), 0.5),
                        graph.splatSize(size - alignsCorners, coordinates));
    if (!alignsCorners)
      x = graph.add(x, -0.5);
    Taps taps;
    if (mode == "nearest") {
      taps.push_back({graph.unary(UnaryKind::Round, bringInside(x)), graph.splat(1, x)});
    } else if (StringRef(mode).ends_with("linear")) {
      taps = findTaps(graph, bringInside(x));
    } else {
      taps = findTaps(graph, x, -0.75);
      for (Tap &tap : taps)
        tap.index = bringInside(tap.index);
    }
    return padding == "zeros" ? padWithZeros(graph, taps, size) : taps;
  }

private:
  Value bringInside(Value x) {
    if (padding == "zeros")
      return x;
    if (padding == "reflection") {
      double edge = alignsCorners ? 0 : -0.5;
      Value span = graph.splatSize(max(size - alignsCorners, 1), x);
      x = graph.remainder(graph.unary(UnaryKind::Abs, graph.add(x, -edge)), graph.mul(span, 2));
      x = graph.add(graph.sub(span, graph.unary(UnaryKind::Abs, graph.sub(span, x))), edge);
    }
    return graph.clampIndex(x, size);
  }

  Node &node;
  GraphBuilder &graph;
  Dim size;
  bool alignsCorners;
  std::string padding;
};

Outputs convertGridSample(Node &node) {
  constexpr size_t mostAxes = 4; // A sample's taps grow as their power.
  GraphBuilder &graph = node.graph;
  Value input = node.getInputOfRank(0, 3), grid = node.getFloatInput(1, getRank(input));
  Type type = getElementType(input);
  Type working = isFloat(type) ? widenHalf(type) : graph.builder.getF64Type();
  bool copiesIntegers = isInteger(type) && node.getString("mode") == "nearest";
  Value image = graph.cast(toChannelsLast(graph, input), copiesIntegers ? type : working);
  Shape sizes = getSpatialSizes(image), shape(ArrayRef(getShape(grid)).take_front(getRank(input)));
  if (sizes.size() > mostAxes)
    refuse(DiagnosticCode::LimitExceeded, "an image may have at most {0} axes, but has {1}",
           mostAxes, sizes.size());
  shape.front() = getShape(input).front();
  shape.back() = int64_t(sizes.size());
  grid = graph.cast(node.conform(grid, shape, "the grid must match the input"), working);
  SmallVector<Taps> axes;
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    node.facts.requireLessOrEqual(1, size, "the image must not be empty");
    // A point lists its coordinates from the last axis to the first.
    Value coordinates = graph.pick(grid, getRank(grid) - 1, int64_t(sizes.size() - 1 - axis));
    axes.push_back(GridAxis(node, size).findPixels(coordinates));
  }
  Value samples = sample(graph, image, graph.iota(ArrayRef(shape).drop_back(), 0), axes);
  return toChannelsFirst(graph, graph.cast(samples, type));
}

/// Samples each window's taps, and multiplies those by the weights.
Outputs convertDeformConv(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getFloatInput(0, 3);
  Type type = getElementType(input), working = widenHalf(type);
  int64_t sets = node.has("offset_group") ? node.getInt("offset_group") : 1;
  Filter filter(node, input, node.getInput(1));
  if (sets < 1 || filter.channels % sets != 0 || filter.kernel.size() > 3)
    refuse("it needs at most 3 axes, and an 'offset_group' that divides the {0} channels, but has "
           "{1} and {2}",
           filter.channels, filter.kernel.size(), sets);
  Value image = graph.cast(readImage(node, input, filter.channels), working);
  Shape sizes = getSpatialSizes(image);
  WindowAttr window = readWindow(node, sizes, filter.kernel, /*ceil=*/false);
  Shape grid = window.getOutputSizes(sizes);
  Dim batch = getShape(input)[0], taps = window.getTapCount(), pixels = product(grid);
  auto rank = int64_t(sizes.size());

  // Each set of channels has its own offsets, so it becomes an example of its own.
  Shape bySet = {batch * sets};
  bySet.append(sizes);
  bySet.push_back(filter.channels / sets);
  image = graph.reshape(image, {batch, product(sizes), sets, bySet.back()});
  image = graph.reshape(graph.moveAxis(image, 2, 1), bySet);
  auto readPerTap = [&](size_t position, int64_t count) {
    Shape shape = {batch, sets * taps * count};
    shape.append(grid);
    Value given = node.conform(node.getInput(position), shape,
                               quote(node.getInputName(position)) + " must match the windows");
    return graph.moveAxis(
        graph.reshape(graph.cast(given, working), {batch * sets, taps, count, pixels}), 3, 1);
  };
  Value offsets = readPerTap(2, rank);
  SmallVector<Taps> axes;
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    node.facts.requireLessOrEqual(1, size, "the image must not be empty");
    Value regular = graph.reshape(findTapCoordinates(graph, window, grid, axis), {pixels, taps});
    Value positions =
        graph.add(graph.pick(offsets, 3, int64_t(axis)), graph.cast(regular, working));
    axes.push_back(padWithZeros(graph, findTaps(graph, positions), size));
  }
  Value samples = sample(graph, image, graph.iota({batch * sets, pixels, taps}, 0), axes);
  if (node.hasInput(4))
    samples = graph.mul(samples, readPerTap(4, 1));

  Dim depth = filter.channels / filter.groups, width = filter.outputs / filter.groups;
  samples =
      graph.moveAxis(graph.reshape(samples, {batch, sets, pixels * taps, bySet.back()}), 1, 2);
  samples =
      graph.moveAxis(graph.reshape(samples, {batch * pixels, taps, filter.groups, depth}), 2, 0);
  Value weights =
      graph.reshape(graph.cast(filter.value, working), {taps * depth, filter.groups, width});
  Value result = graph.matmul(graph.flattenFrom(samples, 2), graph.moveAxis(weights, 1, 0));
  grid.insert(grid.begin(), batch);
  grid.push_back(filter.outputs);
  return finishConvolution(node,
                           graph.cast(graph.reshape(graph.moveAxis(result, 0, 1), grid), type), 3);
}

} // namespace

void addSamplingConverters(ConverterTable &table) {
  table.insert({
      {"DeformConv", convertDeformConv},
      {"GridSample", convertGridSample},
  });
}

} // namespace dropforge
