// Converters for GridSample and DeformConv, which sample an image at positions that another input
// gives.

#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/Interpolation.h"
#include "lib/Onnx/Ops/Shared/SlidingWindow.h"

namespace dropforge {
namespace {

/// Maps one coordinate of GridSample's grid to pixels along one image axis of `size`.
class GridAxis {
public:
  GridAxis(Node &node, Dim size)
      : node(node), graph(node.graph), size(std::move(size)),
        alignsCorners(node.getInt("align_corners")),
        padding(node.getChoice("padding_mode", {"zeros", "border", "reflection"})) {}

  /// Returns the interpolation taps for normalised `coordinates`, in which -1 and 1 are the edges
  /// of the image.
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
  /// Applies the padding modes "border" and "reflection" to the pixel positions `x`.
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
  // A sample reads up to 4^rank pixels, and each becomes a gather in the IR.
  constexpr size_t mostAxes = 4;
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
  grid = graph.cast(node.requireShape(grid, shape, "the grid must match the input"), working);
  SmallVector<Taps> axes;
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    node.facts.requireLessOrEqual(1, size, "the image must not be empty");
    // A point lists its coordinates from the last axis to the first.
    Value coordinates = graph.pick(grid, getRank(grid) - 1, int64_t(sizes.size() - 1 - axis));
    axes.push_back(GridAxis(node, size).findPixels(coordinates));
  }
  Value samples = sampleImage(graph, image, graph.iota(ArrayRef(shape).drop_back(), 0), axes);
  return toChannelsFirst(graph, graph.cast(samples, type));
}

/// A deformable convolution is an im2col whose taps are sampled bilinearly at their offset
/// positions, followed by a matmul with the weights for each group.
Outputs convertDeformConv(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getFloatInput(0, 3);
  Type type = getElementType(input), working = widenHalf(type);
  int64_t offsetGroups = node.hasAttribute("offset_group") ? node.getInt("offset_group") : 1;
  requireSameElementType({input, node.getInput(1)});
  Filter filter(node, input, node.getInput(1));
  if (offsetGroups < 1 || filter.channels % offsetGroups != 0 || filter.kernel.size() > 3)
    refuse("it needs at most 3 axes, and an 'offset_group' that divides the {0} channels, but has "
           "{1} and {2}",
           filter.channels, filter.kernel.size(), offsetGroups);
  Value image = graph.cast(readImage(node, input, filter.channels), working);
  Shape sizes = getSpatialSizes(image);
  WindowAttr window = readWindow(node, sizes, filter.kernel);
  Shape grid = window.getOutputSizes(sizes);
  Dim batch = getShape(input)[0], taps = window.getTapCount(), pixels = product(grid);
  auto rank = int64_t(sizes.size());

  // Each offset group of channels has its own offsets, so the groups move into the batch axis.
  Shape groupedShape = {batch * offsetGroups};
  groupedShape.append(sizes);
  groupedShape.push_back(filter.channels / offsetGroups);
  image = graph.reshape(image, {batch, product(sizes), offsetGroups, groupedShape.back()});
  image = graph.reshape(graph.moveAxis(image, 2, 1), groupedShape);
  auto readPerTap = [&](size_t position, int64_t count) {
    Shape shape = {batch, offsetGroups * taps * count};
    shape.append(grid);
    Value given = node.requireShape(node.getInput(position), shape,
                                    quote(node.getInputName(position)) + " must match the windows");
    return graph.moveAxis(
        graph.reshape(graph.cast(given, working), {batch * offsetGroups, taps, count, pixels}), 3,
        1);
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
  Value samples =
      sampleImage(graph, image, graph.iota({batch * offsetGroups, pixels, taps}, 0), axes);
  if (node.hasInput(4))
    samples = graph.mul(samples, readPerTap(4, 1));

  Dim depth = filter.channels / filter.groups, width = filter.outputs / filter.groups;
  samples = graph.moveAxis(
      graph.reshape(samples, {batch, offsetGroups, pixels * taps, groupedShape.back()}), 1, 2);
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

void registerGridSamplingOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"DeformConv", convertDeformConv},
      {"GridSample", convertGridSample},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
