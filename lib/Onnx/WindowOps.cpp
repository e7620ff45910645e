// Convolution and pooling. ONNX keeps channels on axis 1 and df keeps them last, so each op comes
// between two transposes, which `--df-propagate-layout` cancels.

#include "lib/Onnx/Node.h"

namespace dropforge {
namespace {

Value toChannelsLast(GraphBuilder &graph, Value value) {
  return graph.moveAxis(value, 1, getRank(value) - 1);
}

Value toChannelsFirst(GraphBuilder &graph, Value value) {
  return graph.moveAxis(value, getRank(value) - 1, 1);
}

Shape getSpatialSizes(Value channelsLast) {
  return Shape(ArrayRef(getShape(channelsLast)).drop_front().drop_back());
}

SmallVector<int64_t> getList(Node &node, StringRef name, size_t length, int64_t lowest) {
  SmallVector<int64_t> values = node.has(name) ? node.getInts(name) : SmallVector<int64_t>();
  if (values.empty())
    values.assign(length, lowest);
  if (values.size() != length)
    refuse("'{0}' must have {1} values, but has {2}", name, length, values.size());
  for (int64_t value : values)
    if (value < lowest || value > INT32_MAX)
      refuse("'{0}' must be in [{1}, {2}], but has {3}", name, lowest, INT32_MAX, value);
  return values;
}

WindowAttr readWindow(Node &node, ArrayRef<Dim> inputSizes, ArrayRef<int64_t> kernel, bool ceil) {
  size_t rank = inputSizes.size();
  SmallVector<int64_t> stride = getList(node, "strides", rank, 1);
  SmallVector<int64_t> dilation = getList(node, "dilations", rank, 1);
  SmallVector<int64_t> pads = getList(node, "pads", 2 * rank, 0);
  std::string padding = node.getString("auto_pad");
  if (!llvm::is_contained({"", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}, padding))
    refuse("'auto_pad' must be NOTSET, VALID, SAME_UPPER or SAME_LOWER, but is {0}",
           quote(padding));

  Shape low(rank), high(rank);
  for (auto [axis, size] : llvm::enumerate(inputSizes)) {
    if (kernel[axis] < 1 || kernel[axis] > INT32_MAX)
      refuse("a kernel's size must be in [1, {0}], but is {1}", INT32_MAX, kernel[axis]);
    int64_t span = (kernel[axis] - 1) * dilation[axis] + 1;
    if (StringRef(padding).starts_with("SAME")) {
      Dim needed = (ceilDiv(size, stride[axis]) - 1) * stride[axis] + span - size;
      Dim total = span >= stride[axis] ? needed : max(needed, 0);
      low[axis] = padding == "SAME_UPPER" ? floorDiv(total, 2) : ceilDiv(total, 2);
      // Padding that turns out negative only hides unread elements, and keeps the result's size
      // a plain quotient.
      high[axis] = (isKnownLess(needed, 0) ? total : needed) - low[axis];
      continue;
    }
    if (padding != "VALID") {
      low[axis] = pads[axis];
      high[axis] = pads[rank + axis];
    }
    node.facts.requireLessOrEqual(ceil ? span - stride[axis] + 1 : span,
                                  size + low[axis] + high[axis],
                                  "the window must fit in the padded input");
  }
  return WindowAttr::get(node.graph.builder.getContext(), kernel, stride, dilation, low, high);
}

Type getWindowedType(Value input, WindowAttr window, bool ceil, const Dim &channels) {
  Shape shape = {getShape(input).front()};
  shape.append(window.getOutputSizes(getSpatialSizes(input), ceil));
  shape.push_back(channels);
  return getTensorType(shape, getElementType(input));
}

Outputs convertConv(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = toChannelsLast(graph, node.getInputOfRank(0, 3)), filter = node.getInput(1);
  requireSameElementType({input, filter});
  int64_t rank = getRank(input), groups = node.getInt("group");
  std::optional<SmallVector<int64_t>> sizes = getStatic(getShape(filter));
  if (!sizes || getRank(filter) != rank)
    refuse("the weights must have {0} static sizes, but have shape {1}", rank,
           toString(getShape(filter)));
  int64_t outputs = (*sizes)[0];
  ArrayRef<int64_t> kernel = ArrayRef(*sizes).drop_front(2);
  if (groups < 1 || groups > INT32_MAX || outputs % groups != 0)
    refuse("'group' must divide the {0} output channels, but is {1}", outputs, groups);
  if (node.has("kernel_shape") && ArrayRef(node.getInts("kernel_shape")) != kernel)
    refuse("'kernel_shape' must match the weights, of shape {0}", toString(getShape(filter)));

  Shape shape = getShape(input);
  shape.back() = (*sizes)[1] * groups;
  input = node.conform(input, shape, "the input's channels must match the weights'");
  filter = graph.moveAxis(graph.moveAxis(filter, 1, rank - 1), 0, rank - 1);
  WindowAttr window = readWindow(node, getSpatialSizes(input), kernel, /*ceil=*/false);
  Value result = graph.create<ConvOp>(getWindowedType(input, window, /*ceil=*/false, outputs),
                                      input, filter, window, groups, /*packed=*/false);
  if (node.hasInput(2)) {
    requireSameElementType(node.getInputs());
    result = graph.add(result, node.conform(node.getInput(2), {outputs},
                                            "the bias must match the output channels"));
  }
  return toChannelsFirst(graph, result);
}

Value buildPool(Node &node, PoolKind kind) {
  Value input = toChannelsLast(node.graph, node.getInputOfRank(0, 3));
  Shape sizes = getSpatialSizes(input);
  bool ceil = node.getFlag("ceil_mode");
  WindowAttr window = readWindow(node, sizes, getList(node, "kernel_shape", sizes.size(), 1), ceil);
  // Exporters write an adaptive pool that has nothing to do as a window of one.
  if (window.getTapCount() == 1 && !window.isPadded() &&
      window.getOutputSizes(sizes, ceil) == sizes && llvm::product_of(window.getStride()) == 1)
    return node.getInput(0);
  Type type = getWindowedType(input, window, ceil, getShape(input).back());
  return toChannelsFirst(node.graph, node.graph.create<PoolOp>(type, kind, input, window, ceil));
}

Outputs convertMaxPool(Node &node) { return buildPool(node, PoolKind::Max); }

Outputs convertAveragePool(Node &node) {
  return buildPool(node, node.getFlag("count_include_pad") ? PoolKind::PaddedMean : PoolKind::Mean);
}

template <ReduceKind Kind>
Outputs convertGlobalPool(Node &node) {
  Value input = node.getInputOfRank(0, 2);
  return node.graph.reduce(Kind, input, llvm::to_vector(llvm::seq<int64_t>(2, getRank(input))));
}

} // namespace

void addWindowConverters(ConverterTable &table) {
  table.insert({
      {"AveragePool", convertAveragePool},
      {"Conv", convertConv},
      {"GlobalAveragePool", convertGlobalPool<ReduceKind::Mean>},
      {"GlobalMaxPool", convertGlobalPool<ReduceKind::Max>},
      {"MaxPool", convertMaxPool},
  });
}

} // namespace dropforge
