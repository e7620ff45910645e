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

std::string readAutoPad(Node &node) {
  std::string padding = node.getString("auto_pad");
  if (!llvm::is_contained({"", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}, padding))
    refuse("'auto_pad' must be NOTSET, VALID, SAME_UPPER or SAME_LOWER, but is {0}",
           quote(padding));
  return padding;
}

int64_t getSpan(int64_t size, int64_t dilation) {
  if (size < 1 || size > INT32_MAX)
    refuse("a kernel's size must be in [1, {0}], but is {1}", INT32_MAX, size);
  return (size - 1) * dilation + 1;
}

WindowAttr readWindow(Node &node, ArrayRef<Dim> inputSizes, ArrayRef<int64_t> kernel, bool ceil) {
  size_t rank = inputSizes.size();
  SmallVector<int64_t> stride = getList(node, "strides", rank, 1);
  SmallVector<int64_t> dilation = getList(node, "dilations", rank, 1);
  SmallVector<int64_t> pads = getList(node, "pads", 2 * rank, 0);
  std::string padding = readAutoPad(node);

  Shape low(rank), high(rank);
  for (auto [axis, size] : llvm::enumerate(inputSizes)) {
    int64_t span = getSpan(kernel[axis], dilation[axis]);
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

/// The weights of a convolution, or of the one that a ConvTranspose undoes.
struct Filter {
  explicit Filter(Node &node) : value(node.getInput(1)), groups(node.getInt("group")) {
    int64_t rank = getRank(node.getInputOfRank(0, 3));
    requireSameElementType({node.getInput(0), value});
    std::optional<SmallVector<int64_t>> sizes = getStatic(getShape(value));
    if (!sizes || getRank(value) != rank)
      refuse("the weights must have {0} static sizes, but have shape {1}", rank,
             toString(getShape(value)));
    outputs = (*sizes)[0];
    if (groups < 1 || groups > INT32_MAX || outputs % groups != 0)
      refuse("'group' must divide the weights' first size, {0}, but is {1}", outputs, groups);
    channels = (*sizes)[1] * groups;
    kernel.assign(sizes->begin() + 2, sizes->end());
    if (node.has("kernel_shape") && node.getInts("kernel_shape") != kernel)
      refuse("'kernel_shape' must match the weights, of shape {0}", toString(getShape(value)));
    value = node.graph.moveAxis(node.graph.moveAxis(value, 1, rank - 1), 0, rank - 1);
  }

  Value value;
  int64_t groups, channels, outputs;
  SmallVector<int64_t> kernel;
};

Value readImage(Node &node, int64_t channels) {
  Value input = toChannelsLast(node.graph, node.getInput(0));
  Shape shape = getShape(input);
  shape.back() = channels;
  return node.conform(input, shape, "the input's channels must match the weights'");
}

Value finishConvolution(Node &node, Value result) {
  if (node.hasInput(2)) {
    requireSameElementType(node.getInputs());
    result = node.graph.add(result, node.conform(node.getInput(2), getShape(result).back(),
                                                 "the bias must match the output channels"));
  }
  return toChannelsFirst(node.graph, result);
}

Outputs convertConv(Node &node) {
  Filter filter(node);
  Value input = readImage(node, filter.channels);
  WindowAttr window = readWindow(node, getSpatialSizes(input), filter.kernel, /*ceil=*/false);
  return finishConvolution(node, node.graph.conv(input, filter.value, window, filter.groups));
}

Outputs convertConvTranspose(Node &node) {
  GraphBuilder &graph = node.graph;
  Filter filter(node);
  Value input = readImage(node, filter.outputs);
  size_t rank = filter.kernel.size();
  SmallVector<int64_t> stride = getList(node, "strides", rank, 1),
                       dilation = getList(node, "dilations", rank, 1);
  SmallVector<int64_t> pads = getList(node, "pads", 2 * rank, 0),
                       extra = getList(node, "output_padding", rank, 0);
  std::string padding = readAutoPad(node);

  // The window's padding crops the result. Where the result must grow instead, zeros are added.
  Shape shape = getShape(input), low(rank), high(rank), before(rank + 2), after(rank + 2);
  shape.back() = filter.channels;
  for (size_t axis : llvm::seq(rank)) {
    Dim &size = shape[axis + 1];
    node.facts.requireLessOrEqual(1, size, "the input must not be empty");
    Dim whole = (size - 1) * stride[axis] + getSpan(filter.kernel[axis], dilation[axis]);
    Dim first = padding == "VALID" ? 0 : pads[axis];
    Dim wanted = whole + extra[axis] - first - (padding == "VALID" ? 0 : pads[rank + axis]);
    if (node.has("output_shape") || StringRef(padding).starts_with("SAME")) {
      wanted = node.has("output_shape") ? getList(node, "output_shape", rank, 0)[axis]
                                        : size * stride[axis];
      Dim total = node.facts.max(whole + extra[axis] - wanted, 0);
      first = padding == "SAME_UPPER" ? floorDiv(total, 2) : ceilDiv(total, 2);
    }
    node.facts.requireLessOrEqual(1, node.facts.min(wanted, whole - first),
                                  "the padding must leave a result");
    low[axis] = first;
    high[axis] = node.facts.max(whole - first - wanted, 0);
    size = whole - first - high[axis];
    after[axis + 1] = wanted - size;
  }
  auto window =
      WindowAttr::get(graph.builder.getContext(), filter.kernel, stride, dilation, low, high);
  Value result = graph.create<ConvTransposeOp>(getTensorType(shape, getElementType(input)), input,
                                               filter.value, window, filter.groups);
  return finishConvolution(node, graph.pad(result, before, after));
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
  Shape shape = getShape(input);
  llvm::copy(window.getOutputSizes(sizes, ceil), shape.begin() + 1);
  Type type = getTensorType(shape, getElementType(input));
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
      {"ConvTranspose", convertConvTranspose},
      {"GlobalAveragePool", convertGlobalPool<ReduceKind::Mean>},
      {"GlobalMaxPool", convertGlobalPool<ReduceKind::Max>},
      {"MaxPool", convertMaxPool},
  });
}

} // namespace dropforge
