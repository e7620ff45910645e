// Converters for ONNX Runtime's MatMulNBits and GatherBlockQuantized, whose weights are quantised
// in blocks. Each becomes a `df.dequantize` of the weights, and the float op.

#include "dropforge/IR/Evaluate.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Quantized/Parameters.h"
#include "lib/Onnx/Ops/Shared/ContribSchema.h"

namespace dropforge {
namespace {

/// The `accuracy_level` at which MatMulNBits may quantise its activations to int8.
constexpr int64_t int8Accuracy = 4;

int64_t readSize(Node &node, StringRef name, int64_t lowest) {
  int64_t size = node.getInt(name);
  if (size < lowest || size > INT32_MAX)
    refuse(DiagnosticCode::UnsupportedAttribute, "'{0}' must be in [{1}, {2}], but is {3}", name,
           lowest, INT32_MAX, size);
  return size;
}

int64_t readBlockSize(Node &node) {
  int64_t block = node.getInt("block_size");
  if (block < 16 || block > INT32_MAX || !llvm::isPowerOf2_64(block))
    refuse(DiagnosticCode::UnsupportedAttribute,
           "'block_size' must be a power of two of at least 16, but is {0}", block);
  return block;
}

unsigned readBits(Node &node) {
  int64_t bits = node.getInt("bits");
  if (!llvm::is_contained({2, 4, 8}, bits))
    refuse(DiagnosticCode::UnsupportedAttribute, "'bits' must be 2, 4 or 8, but is {0}", bits);
  return unsigned(bits);
}

/// Reads the input at `position` as `shape`. Older files store it flattened, so only its number of
/// elements must agree. `cause` names the attributes that decide the shape.
Value readAs(Node &node, size_t position, ArrayRef<Dim> shape, StringRef cause) {
  Value input = node.getInput(position);
  std::string rule = formatv("{0} has shape {1}, but must have {2} for the node's {3}",
                             quote(node.getInputName(position)), toString(getShape(input)),
                             toString(shape), cause);
  if (getRank(input) == int64_t(shape.size()))
    return node.requireShape(input, shape, rule);
  Value flat = node.graph.reshape(input, getElementCount(input));
  return node.graph.reshape(node.requireShape(flat, product(shape), rule), shape);
}

/// Reads zero points of `shape` that are packed into bytes along the last axis, with each row
/// padded to a whole byte. Without that input, the zero point is the middle code.
Value readPackedZeroPoints(Node &node, size_t position, Shape shape, unsigned bits,
                           StringRef cause) {
  GraphBuilder &graph = node.graph;
  if (!node.hasInput(position))
    return graph.scalar(1 << (bits - 1), graph.builder.getIntegerType(bits, /*isSigned=*/false));
  requireElementType(node, position, graph.builder.getIntegerType(8, /*isSigned=*/false));
  Dim length = std::exchange(shape.back(), ceilDiv(shape.back() * bits, 8));
  return graph.narrow(unpackBits(graph, readAs(node, position, shape, cause), bits),
                      int64_t(shape.size()) - 1, 0, length);
}

/// The weights of a MatMulNBits as `f32`, of shape `[N, blocks * block]`.
Value readWeights(Node &node, int64_t columns, int64_t blocks, int64_t block) {
  constexpr StringLiteral cause = "'K', 'N', 'bits' and 'block_size'";
  GraphBuilder &graph = node.graph;
  unsigned bits = readBits(node);
  requireElementType(node, 1, graph.builder.getIntegerType(8, /*isSigned=*/false));
  requireElementType(node, 2, getElementType(node.getInput(0)));
  Value bytes = readAs(node, 1, {columns, blocks, block * bits / 8}, cause);
  Value codes = unpackBits(graph, graph.flattenFrom(bytes, 1), bits);
  Quantization quantization = {readAs(node, 2, {columns, blocks}, cause), nullptr, block, 1};
  if (node.hasInput(3) && isFloat(node.getInput(3).getType())) {
    requireElementType(node, 3, getElementType(quantization.scale));
    quantization.zero = readAs(node, 3, {columns, blocks}, cause);
  } else {
    quantization.zero = readPackedZeroPoints(node, 3, {columns, blocks}, bits, cause);
  }
  // `g_idx` says which block each value of K belongs to, in place of its position.
  if (node.hasInput(4)) {
    Value groups = node.getIndexInput(4);
    if (std::optional<HostTensor> constant = matchConstant(node.getInput(4)))
      for (int64_t group : constant->toIntegers())
        if (group < 0 || group >= blocks)
          refuse("{0} must name one of the {1} blocks, but holds {2}", quote(node.getInputName(4)),
                 blocks, group);
    Dim depth = getElementCount(groups) == blocks * block ? blocks * block : node.getInt("K");
    groups =
        node.requireShape(groups, depth, quote(node.getInputName(4)) + " must have 'K' values");
    groups = graph.padAxis(groups, 0, 0, blocks * block - depth);
    for (Value *parameter : {&quantization.scale, &quantization.zero})
      if (getRank(*parameter) > 0)
        *parameter = graph.gather(*parameter, groups, 1);
    quantization.block = 1;
  }
  return dequantize(graph, codes, quantization, graph.builder.getF32Type());
}

Outputs convertMatMulNBits(Node &node) {
  node.declareSettings(1);
  GraphBuilder &graph = node.graph;
  if (node.getFlag("weight_prepacked"))
    refuse(DiagnosticCode::UnsupportedAttribute,
           "'weight_prepacked' says that the weights are in a layout for one of ONNX Runtime's GPU "
           "kernels; export the model without that");
  int64_t depth = readSize(node, "K", 0), columns = readSize(node, "N", 0);
  int64_t block = readBlockSize(node), blocks = llvm::divideCeilSigned(depth, block);
  Value x = readWideFloats(node, 0, 1);
  Type type = getElementType(x), f32 = graph.builder.getF32Type();
  Shape shape = getShape(x);
  shape.back() = depth;
  x = node.requireShape(x, shape,
                        "the last size of " + quote(node.getInputName(0)) + " must be 'K'");
  shape.back() = columns;

  checkScale(node, 2);
  // A node with no weights at all stands for a product of zero.
  Value y = graph.filled(0, shape, f32);
  if (getElementCount(node.getInput(1)) != 0 || getElementCount(node.getInput(2)) != 0) {
    Value weights = graph.transposeMatrix(readWeights(node, columns, blocks, block));
    x = graph.cast(getRank(x) == 1 ? graph.unsqueeze(x, 0) : x, f32);
    // Rounding has no gradient, so a model that trains keeps its activations as they are.
    x = node.getInt("accuracy_level") == int8Accuracy && !node.hasInput(4) &&
                node.state.options.loss.empty() && node.state.options.differentiate.empty()
            ? roundToBlocks(graph, x, block)
            : graph.padAxis(x, getRank(x) - 1, 0, blocks * block - depth);
    y = graph.reshape(graph.matmul(x, weights), shape);
  }
  if (node.hasInput(5)) {
    requireElementType(node, 5, type);
    y = graph.add(y, graph.cast(readAs(node, 5, Dim(columns), "'N'"), f32));
  }
  return graph.castBack(y, type);
}

/// The whole table of a GatherBlockQuantized, with the type of its scales.
Value readTable(Node &node) {
  GraphBuilder &graph = node.graph;
  Value codes = node.getInputOfRank(0, 1);
  Type type = getElementType(codes);
  bool isPacked = type.isUnsignedInteger(8);
  if (!isPacked && !isNarrow(type))
    refuse(DiagnosticCode::UnsupportedType,
           "{0} must hold uint8, 4-bit integers or small floats, but is {1}",
           quote(node.getInputName(0)), getElementName(type));
  if (isPacked)
    codes = unpackBits(graph, codes, readBits(node));
  Shape shape = getShape(codes);
  int64_t axis = normalizeAxis(node.getInt("quantize_axis"), getRank(codes));
  Value scale = readWideFloats(node, 2);
  checkScale(node, 2);
  // Small floats may have one block, or scales that broadcast along the other axes.
  bool isOneBlock = isFloat(type) && node.getInt("block_size") == 0;
  int64_t block = isOneBlock ? 1 : readBlockSize(node);
  shape[axis] = isOneBlock ? 1 : ceilDiv(shape[axis], block);
  for (auto [size, given] : llvm::zip(shape, getShape(scale)))
    if (isFloat(type) && given == 1 && &size != &shape[axis])
      size = 1;
  auto requireBlocks = [&](size_t position) {
    return node.requireShape(node.getInput(position), shape,
                             quote(node.getInputName(position)) +
                                 " must have one number for each block of 'block_size'");
  };
  Quantization quantization = {requireBlocks(2), graph.scalar(0, type), block, axis};
  if (isPacked) {
    quantization.zero =
        readPackedZeroPoints(node, 3, shape, readBits(node), "'bits' and 'block_size'");
  } else if (node.hasInput(3)) {
    requireElementType(node, 3, type);
    quantization.zero = requireBlocks(3);
  }
  return dequantize(graph, codes, quantization, getElementType(scale));
}

Outputs convertGatherBlockQuantized(Node &node) {
  node.declareSettings(0);
  GraphBuilder &graph = node.graph;
  Value table = readTable(node), indices = node.getIndexInput(1);
  int64_t axis = normalizeAxis(node.getInt("gather_axis"), getRank(table));
  Dim size = getShape(table)[axis];
  indices = graph.wrapIndex(indices, size);
  // Unlike in a Gather, an index that is out of range gives zeros.
  Value rows = graph.gather(table, graph.clampIndex(indices, size), axis);
  Shape perRow = getShape(indices);
  perRow.append(getRank(table) - axis - 1, 1);
  return graph.keepWhere(
      graph.broadcast(graph.reshape(graph.isIndex(indices, size), perRow), getShape(rows)), rows);
}

} // namespace

void registerBlockQuantizedOps(OpRegistry &registry) {
  using Attribute = onnx::AttributeProto;
  registry.add(declareNarrowContribOp("GatherBlockQuantized", "data indices scales zero_points?")
                   .Attr("bits", "", Attribute::INT, int64_t(4))
                   .Attr("block_size", "", Attribute::INT, int64_t(128))
                   .Attr("gather_axis", "", Attribute::INT, int64_t(0))
                   .Attr("quantize_axis", "", Attribute::INT, int64_t(1)),
               convertGatherBlockQuantized);
  registry.add(declareNarrowContribOp("MatMulNBits", "A B scales zero_points? g_idx? bias?")
                   .Attr("K", "", Attribute::INT)
                   .Attr("N", "", Attribute::INT)
                   .Attr("accuracy_level", "", Attribute::INT, int64_t(0))
                   .Attr("bits", "", Attribute::INT, int64_t(4))
                   .Attr("block_size", "", Attribute::INT)
                   .Attr("weight_prepacked", "", Attribute::INT, int64_t(0)),
               convertMatMulNBits);
}

} // namespace dropforge
