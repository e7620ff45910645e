// Converters for Conv, ConvTranspose and Col2Im.

#include "dropforge/IR/Ops/Conv.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/SlidingWindow.h"

namespace dropforge {
namespace {

Outputs convertConv(Node &node) {
  return buildConvolution(node, node.getFloatInput(0, 3), node.getInput(1));
}

Outputs convertConvTranspose(Node &node) {
  GraphBuilder &graph = node.graph;
  requireSameElementType({node.getInput(0), node.getInput(1)});
  Filter filter(node, node.getInputOfRank(0, 3), node.getInput(1));
  Value input = readImage(node, node.getInput(0), filter.outputs);
  size_t rank = filter.kernel.size();
  SmallVector<int64_t> stride = readIntList(node, "strides", rank, 1),
                       dilation = readIntList(node, "dilations", rank, 1);
  // `--df-decompose` lowers a transposed convolution to one convolution for each phase, that is,
  // for each output position modulo the strides. The limit bounds the size of that IR.
  constexpr double mostPhases = 4096;
  if (double phases = llvm::product_of(stride, 1.0); phases > mostPhases)
    refuse(DiagnosticCode::LimitExceeded,
           "the product of the strides is {0:f0}, and the limit is {1:f0}", phases, mostPhases);
  SmallVector<int64_t> pads = readIntList(node, "pads", 2 * rank, 0),
                       extra = readIntList(node, "output_padding", rank, 0);
  std::string padding = readAutoPad(node);

  // In a transposed convolution, the window's padding (`low`, `high`) crops the full result. Where
  // `output_padding` or `output_shape` asks for more than the full result, zeros are appended
  // (`after`).
  Shape shape = getShape(input), low(rank), high(rank), before(rank + 2), after(rank + 2);
  shape.back() = filter.channels;
  for (size_t axis : llvm::seq(rank)) {
    Dim &size = shape[axis + 1];
    Dim fullSize = (size - 1) * stride[axis] + getSpan(filter.kernel[axis], dilation[axis]);
    Dim first = padding == "VALID" ? 0 : pads[axis];
    Dim wanted = fullSize + extra[axis] - first - (padding == "VALID" ? 0 : pads[rank + axis]);
    if (node.hasAttribute("output_shape") || StringRef(padding).starts_with("SAME")) {
      wanted = node.hasAttribute("output_shape") ? readIntList(node, "output_shape", rank, 0)[axis]
                                                 : size * stride[axis];
      Dim total = node.facts.max(fullSize + extra[axis] - wanted, 0);
      first = padding == "SAME_UPPER" ? floorDiv(total, 2) : ceilDiv(total, 2);
    }
    node.facts.requireLessOrEqual(1, node.facts.min(wanted, fullSize - first),
                                  "the padding must leave a result");
    low[axis] = first;
    high[axis] = node.facts.max(fullSize - first - wanted, 0);
    size = fullSize - first - high[axis];
    after[axis + 1] = wanted - size;
  }
  auto window =
      WindowAttr::get(graph.builder.getContext(), filter.kernel, stride, dilation, low, high);
  Value result = graph.create<ConvTransposeOp>(getTensorType(shape, getElementType(input)), input,
                                               filter.value, window, filter.groups);
  return finishConvolution(node, graph.pad(result, before, after), 2);
}

/// Col2Im reverses im2col, and adds up the blocks where they overlap: a scatter-add of each tap to
/// its pixel. Taps in the padding go to one extra pixel, which is then cut off.
Outputs convertCol2Im(Node &node) {
  GraphBuilder &graph = node.graph;
  Shape sizes = node.getSizesInput(1), shape = getShape(node.getInputOfRank(0, 3));
  SmallVector<int64_t> block =
      node.getStaticInts("block_shape", 2).value_or(SmallVector<int64_t>());
  if (sizes.empty() || block.size() != sizes.size())
    refuse("the image and the block must have one rank, but have {0} and {1}", sizes.size(),
           block.size());
  WindowAttr window = readWindow(node, sizes, block);
  Shape grid = window.getOutputSizes(sizes);
  Dim taps = window.getTapCount(), channels = floorDiv(shape[1], taps);
  Value columns = node.requireShape(node.getInput(0), {shape[0], channels * taps, product(grid)},
                                    "the input must have a column for each block of the image");
  // With the channels last, each update of the scatter is one contiguous row.
  Value updates = graph.transpose(graph.reshape(columns, {shape[0], channels, taps, product(grid)}),
                                  {0, 3, 2, 1});
  Value zeros = graph.filled(0, {shape[0], product(sizes) + 1, channels}, getElementType(columns));
  Value positions =
      graph.reshape(findTapPositions(graph, window, sizes, grid), {product(grid), taps});
  Value image = graph.narrow(graph.scatter(ScatterKind::Add, updates, zeros, positions, 1), 1, 0,
                             product(sizes));
  sizes.insert(sizes.begin(), shape[0]);
  sizes.push_back(channels);
  return toChannelsFirst(graph, graph.reshape(image, sizes));
}

} // namespace

void registerConvolutionOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"Col2Im", convertCol2Im},
      {"Conv", convertConv},
      {"ConvTranspose", convertConvTranspose},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
