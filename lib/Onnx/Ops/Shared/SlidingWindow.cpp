#include "lib/Onnx/Ops/Shared/SlidingWindow.h"

namespace dropforge {

Value toChannelsLast(GraphBuilder &graph, Value value) {
  return graph.moveAxis(value, 1, getRank(value) - 1);
}

Value toChannelsFirst(GraphBuilder &graph, Value value) {
  return graph.moveAxis(value, getRank(value) - 1, 1);
}

Shape getSpatialSizes(Value channelsLast) {
  return Shape(ArrayRef(getShape(channelsLast)).drop_front().drop_back());
}

SmallVector<int64_t> readIntList(Node &node, StringRef name, size_t length, int64_t lowest) {
  SmallVector<int64_t> values =
      node.hasAttribute(name) ? node.getInts(name) : SmallVector<int64_t>();
  if (values.empty())
    values.assign(length, lowest);
  if (values.size() != length)
    refuse(DiagnosticCode::UnsupportedAttribute, "'{0}' must have {1} values, but has {2}", name,
           length, values.size());
  for (int64_t value : values)
    if (value < lowest || value > INT32_MAX)
      refuse(DiagnosticCode::UnsupportedAttribute, "'{0}' must be in [{1}, {2}], but has {3}", name,
             lowest, INT32_MAX, value);
  return values;
}

std::string readAutoPad(Node &node) {
  if (!node.hasAttribute("auto_pad") || node.getString("auto_pad").empty())
    return "NOTSET";
  return node.getChoice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

int64_t getSpan(int64_t size, int64_t dilation) {
  if (size < 1 || size > INT32_MAX)
    refuse(DiagnosticCode::UnsupportedAttribute, "a kernel's size must be in [1, {0}], but is {1}",
           INT32_MAX, size);
  return (size - 1) * dilation + 1;
}

WindowAttr readWindow(Node &node, ArrayRef<Dim> inputSizes, ArrayRef<int64_t> kernel,
                      bool mustFit) {
  size_t rank = inputSizes.size();
  SmallVector<int64_t> stride = readIntList(node, "strides", rank, 1);
  SmallVector<int64_t> dilation = readIntList(node, "dilations", rank, 1);
  SmallVector<int64_t> pads = readIntList(node, "pads", 2 * rank, 0);
  std::string padding = readAutoPad(node);

  Shape low(rank), high(rank);
  for (auto [axis, size] : llvm::enumerate(inputSizes)) {
    int64_t span = getSpan(kernel[axis], dilation[axis]);
    if (StringRef(padding).starts_with("SAME")) {
      Dim needed = (ceilDiv(size, stride[axis]) - 1) * stride[axis] + span - size;
      Dim total = span >= stride[axis] ? needed : max(needed, 0);
      low[axis] = padding == "SAME_UPPER" ? floorDiv(total, 2) : ceilDiv(total, 2);
      // With a stride larger than the window, a symbolic `needed` may turn out negative. It is not
      // clamped here: negative padding only crops elements that no window reads, and the output's
      // size then stays the simple formula `ceil(size / stride)`.
      high[axis] = (isKnownLess(needed, 0) ? total : needed) - low[axis];
      continue;
    }
    if (padding != "VALID") {
      low[axis] = pads[axis];
      high[axis] = pads[rank + axis];
    }
    if (mustFit)
      node.facts.requireLessOrEqual(span, size + low[axis] + high[axis],
                                    "the window must fit in the padded input");
  }
  return WindowAttr::get(node.graph.builder.getContext(), kernel, stride, dilation, low, high);
}

Value findTapCoordinates(GraphBuilder &graph, WindowAttr window, ArrayRef<Dim> grid, size_t axis) {
  Shape shape(grid);
  llvm::append_range(shape, window.getSize());
  Value starts = graph.mul(graph.iota(shape, int64_t(axis)), double(window.getStride()[axis]));
  Value taps =
      graph.mul(graph.iota(shape, int64_t(grid.size() + axis)), double(window.getDilation()[axis]));
  return graph.sub(graph.add(starts, taps), graph.splatSize(window.getLow()[axis], starts));
}

Value findTapPositions(GraphBuilder &graph, WindowAttr window, ArrayRef<Dim> sizes,
                       ArrayRef<Dim> grid) {
  Value position, isInside;
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    Value own = findTapCoordinates(graph, window, grid, axis);
    position = position ? graph.add(graph.mul(position, graph.splatSize(size, own)), own) : own;
    isInside = isInside ? graph.both(isInside, graph.isIndex(own, size)) : graph.isIndex(own, size);
  }
  return graph.flattenFrom(
      graph.select(isInside, position, graph.splatSize(product(sizes), position)),
      int64_t(grid.size()));
}

Filter::Filter(Node &node, Value image, Value weights)
    : value(weights), groups(node.hasAttribute("group") ? node.getInt("group") : 1) {
  int64_t rank = getRank(image);
  std::optional<SmallVector<int64_t>> sizes = getStatic(getShape(value));
  if (!sizes || getRank(value) != rank)
    refuse("the weights must have {0} static sizes, but have shape {1}", rank,
           toString(getShape(value)));
  outputs = (*sizes)[0];
  if (std::optional<int64_t> given = getShape(image)[1].getStatic();
      given && groups > 0 && *given % groups != 0)
    refuse(DiagnosticCode::UnsupportedAttribute,
           "'group' must divide the input's {0} channels, but is {1}", *given, groups);
  if (groups < 1 || groups > INT32_MAX || outputs % groups != 0)
    refuse(DiagnosticCode::UnsupportedAttribute,
           "'group' must divide the weights' first size, {0}, but is {1}", outputs, groups);
  channels = (*sizes)[1] * groups;
  kernel.assign(sizes->begin() + 2, sizes->end());
  if (node.hasAttribute("kernel_shape") && node.getInts("kernel_shape") != kernel)
    refuse(DiagnosticCode::UnsupportedAttribute,
           "'kernel_shape' must match the weights, of shape {0}", toString(getShape(value)));
  value = node.graph.moveAxis(node.graph.moveAxis(value, 1, rank - 1), 0, rank - 1);
}

Value readImage(Node &node, Value image, int64_t channels) {
  Value input = toChannelsLast(node.graph, image);
  Shape shape = getShape(input);
  shape.back() = channels;
  std::string rule = "the input's channels must match the weights'";
  if (node.hasAttribute("group") && node.getInt("group") != 1)
    rule += " for a 'group' of " + std::to_string(node.getInt("group"));
  return node.requireShape(input, shape, rule);
}

Value finishConvolution(Node &node, Value result, size_t biasInput) {
  if (node.hasInput(biasInput)) {
    requireSameElementType({result, node.getInput(biasInput)});
    result =
        node.graph.add(result, node.requireShape(node.getInput(biasInput), getShape(result).back(),
                                                 "the bias must match the output channels"));
  }
  return toChannelsFirst(node.graph, result);
}

Value buildConvolution(Node &node, Value image, Value weights) {
  requireSameElementType({image, weights});
  Filter filter(node, image, weights);
  Value input = readImage(node, image, filter.channels);
  WindowAttr window = readWindow(node, getSpatialSizes(input), filter.kernel);
  return finishConvolution(node, node.graph.conv(input, filter.value, window, filter.groups), 2);
}

} // namespace dropforge
