// Quantised models. Their integer products run on the kernels and libraries for floats, in parts
// that are short enough to be exact.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Conv.h"
#include "lib/Onnx/Ops/Casts.h"
#include "lib/Onnx/Ops/Shared/BroadcastMatMul.h"
#include "lib/Onnx/Ops/Shared/SlidingWindow.h"

namespace dropforge {
namespace {

/// A scale or a zero point, so that it broadcasts to `shape`. A vector lies along `axis`.
Value alignParameter(Node &node, size_t position, ArrayRef<Dim> shape, int64_t axis) {
  GraphBuilder &graph = node.graph;
  Value parameter = node.getInput(position);
  if (getElementCount(parameter) == 1)
    return graph.reshape(parameter, {});
  std::string rule = quote(node.getInputName(position)) + " must match the quantised axis";
  axis = normalizeAxis(axis, int64_t(shape.size()));
  if (int64_t block = node.has("block_size") ? node.getInt("block_size") : 0) {
    if (block < 0 || block > INT32_MAX)
      refuse("'block_size' must be positive, but is {0}", block);
    Shape blocks(shape);
    blocks[axis] = ceilDiv(shape[axis], block);
    Value numbers = graph.iota(shape[axis], 0);
    return graph.gather(node.conform(parameter, blocks, rule),
                        graph.div(numbers, graph.splatSize(block, numbers)), axis);
  }
  if (getRank(parameter) > 1)
    return node.expand(parameter, shape);
  Shape line(shape.size() - axis, 1);
  line.front() = shape[axis];
  return graph.reshape(node.conform(parameter, shape[axis], rule), line);
}

/// Input `position`, less its zero point if it has one, in `type`.
Value centre(Node &node, size_t position, size_t zeroPosition, int64_t axis, Type type) {
  GraphBuilder &graph = node.graph;
  Value x = graph.cast(node.getInput(position), type);
  if (!node.hasInput(zeroPosition))
    return x;
  requireSameElementType({node.getInput(position), node.getInput(zeroPosition)});
  return graph.sub(x, graph.cast(alignParameter(node, zeroPosition, getShape(x), axis), type));
}

/// From a quotient by the scale to `type`. `zero` may be null.
Value quantize(GraphBuilder &graph, Value x, Value zero, Type type, bool saturates = true) {
  x = graph.cast(x, graph.builder.getF32Type());
  if (!isFloat(type))
    x = graph.unary(UnaryKind::Round, x);
  if (zero)
    x = graph.add(x, graph.cast(zero, getElementType(x)));
  return graph.cast(saturates || !isFloat(type) ? saturate(graph, x, type) : x, type);
}

int64_t getQuantizedAxis(Node &node) { return node.has("axis") ? node.getInt("axis") : 1; }

/// The type that an attribute names, or else that of the scale, if one can compute in it.
Type getPrecision(Node &node, StringRef attribute) {
  Type type = node.getFlag(attribute) ? node.getType(attribute) : getElementType(node.getInput(1));
  return isWideFloat(type) ? type : node.graph.builder.getF32Type();
}

Outputs convertQuantizeLinear(Node &node) {
  node.declareSettings(1);
  GraphBuilder &graph = node.graph;
  Type precision = getPrecision(node, "precision");
  Value x = graph.cast(node.getInput(0), precision);
  auto read = [&](size_t position) {
    return alignParameter(node, position, getShape(x), getQuantizedAxis(node));
  };
  Type type = node.hasInput(2)               ? getElementType(node.getInput(2))
              : node.getFlag("output_dtype") ? node.getType("output_dtype")
                                             : graph.builder.getIntegerType(8, /*isSigned=*/false);
  if (node.getFlag("output_dtype") && node.getType("output_dtype") != type)
    refuse("'output_dtype' must be the zero point's {0}, but is {1}", getElementName(type),
           getElementName(node.getType("output_dtype")));
  // The specification divides in `precision`, so casts round the operands and the quotient to it.
  auto round = [&](Value value) {
    return graph.cast(graph.cast(value, widenHalf(precision)), precision);
  };
  return quantize(graph, round(graph.div(round(x), round(read(1)))),
                  node.hasInput(2) ? read(2) : nullptr, type,
                  !node.has("saturate") || node.getInt("saturate"));
}

Outputs convertDequantizeLinear(Node &node) {
  node.declareSettings(1);
  GraphBuilder &graph = node.graph;
  Type type = getPrecision(node, "output_dtype"), working = widenHalf(type);
  Value x = centre(node, 0, 2, getQuantizedAxis(node), working);
  Value scale = alignParameter(node, 1, getShape(x), getQuantizedAxis(node));
  return graph.cast(graph.mul(x, graph.cast(scale, working)), type);
}

Outputs convertDynamicQuantizeLinear(Node &node) {
  GraphBuilder &graph = node.graph;
  Value x = node.getFloatInput(0), zero = graph.scalar(0, getElementType(x));
  Value lowest = graph.min(graph.reduceAll(ReduceKind::Min, x), zero);
  Value range = graph.sub(graph.max(graph.reduceAll(ReduceKind::Max, x), zero), lowest);
  // An input of zeros gets a scale of 1, as in ONNX Runtime.
  Value scale = graph.select(graph.compare(Predicate::Eq, range, 0), graph.splat(1, range),
                             graph.div(range, graph.splat(255, range)));
  Type type = graph.builder.getIntegerType(8, /*isSigned=*/false);
  Value zeroPoint = quantize(graph, graph.neg(graph.div(lowest, scale)), nullptr, type);
  return {quantize(graph, graph.div(x, scale), zeroPoint, type), scale, zeroPoint};
}

/// Where a product's operands and their zero points are among a node's inputs.
struct Operands {
  size_t lhs, lhsZero, rhs, rhsZero;
};
constexpr Operands ofInteger = {0, 2, 1, 3}, ofQLinear = {0, 2, 3, 5};

/// The most that an operand's element can differ from its zero point.
int64_t getMagnitude(Node &node, size_t position, size_t zeroPosition) {
  Type type = getElementType(node.getInput(position));
  if (getElementBytes(type) != 1 || isBool(type))
    refuse("{0} must have 8 bits, but is {1}", quote(node.getInputName(position)),
           getElementName(type));
  bool isSymmetric = !isUnsigned(type) &&
                     (!node.hasInput(zeroPosition) || matchSplat(node.getInput(zeroPosition)) == 0);
  return isSymmetric ? 128 : 255;
}

/// Multiplies indices [start, start + size) of the depth, in a floating-point type.
using PartBuilder = function_ref<Value(const Dim &start, const Dim &size, Type type)>;

/// The `i32` sum over a `depth` whose indices each add `terms` products. A float32 holds integers
/// up to 2^24, so a longer sum is split, or else taken in float64.
Value sumExactly(Node &node, Operands at, const Dim &depth, const Dim &terms,
                 PartBuilder buildPart) {
  constexpr int64_t mostParts = 64;
  GraphBuilder &graph = node.graph;
  Type f32 = graph.builder.getF32Type(), i32 = graph.builder.getI32Type();
  Dim longest = floorDiv(1 << 24, max(terms, 1) * getMagnitude(node, at.lhs, at.lhsZero) *
                                      getMagnitude(node, at.rhs, at.rhsZero));
  int64_t parts = longest == 0 ? 0 : ceilDiv(depth, longest).getStatic().value_or(0);
  // A library may transform its operands, which leaves a little rounding.
  auto toIntegers = [&](Value part) {
    return graph.cast(graph.unary(UnaryKind::Round, part), i32);
  };
  if (parts < 1 || parts > mostParts)
    return toIntegers(buildPart(0, depth, graph.builder.getF64Type()));
  Value sum;
  for (int64_t number : llvm::seq(parts)) {
    Dim start = floorDiv(number * depth, parts);
    Value part = toIntegers(buildPart(start, floorDiv((number + 1) * depth, parts) - start, f32));
    sum = sum ? graph.add(part, sum) : part;
  }
  return sum;
}

Value multiplyIntegers(Node &node, Operands at) {
  GraphBuilder &graph = node.graph;
  Value lhs = node.getInputOfRank(at.lhs, 1), rhs = node.getInputOfRank(at.rhs, 1);
  int64_t left = getRank(lhs) - 1, right = std::max<int64_t>(getRank(rhs) - 2, 0);
  Dim depth = node.facts.requireEqual(getShape(lhs)[left], getShape(rhs)[right],
                                      "the inner dimensions must match");
  auto buildPart = [&](const Dim &start, const Dim &size, Type type) {
    return buildMatMul(
        node, graph.narrow(centre(node, at.lhs, at.lhsZero, -2, type), left, start, size),
        graph.narrow(centre(node, at.rhs, at.rhsZero, -1, type), right, start, size));
  };
  if (isNarrow(lhs.getType()) || isNarrow(rhs.getType()))
    return buildPart(0, depth, graph.builder.getF32Type());
  return sumExactly(node, at, depth, 1, buildPart);
}

/// Its result has the channels last.
Value convolveIntegers(Node &node, Operands at) {
  GraphBuilder &graph = node.graph;
  Shape image = getShape(node.getInputOfRank(at.lhs, 3)),
        filter = getShape(node.getInputOfRank(at.rhs, 3));
  // The channels of several groups cannot be cut in one piece.
  bool isSplit = node.getInt("group") == 1;
  if (isSplit)
    node.facts.requireEqual(image[1], filter[1], "the input's channels must match the weights'");
  auto buildPart = [&](const Dim &start, const Dim &size, Type type) {
    auto read = [&](size_t position, size_t zeroPosition, int64_t axis) {
      Value whole = centre(node, position, zeroPosition, axis, type);
      return isSplit ? graph.narrow(whole, 1, start, size) : whole;
    };
    Value sums = buildConv(node, read(at.lhs, at.lhsZero, 1), read(at.rhs, at.rhsZero, 0));
    sums.getDefiningOp<ConvOp>().setExact(true);
    return sums;
  };
  return sumExactly(node, at, isSplit ? filter[1] : 1,
                    product(ArrayRef(filter).drop_front(1 + isSplit)), buildPart);
}

/// Scales a QLinear op's sums, and quantises them. The operands' scales may lie along these axes.
Value requantize(Node &node, Value sums, int64_t lhsAxis, int64_t rhsAxis) {
  GraphBuilder &graph = node.graph;
  Value x = graph.cast(sums, graph.builder.getF32Type());
  auto read = [&](size_t position, int64_t axis) {
    return alignParameter(node, position, getShape(x), axis);
  };
  SmallVector<Value> scales = node.broadcast(
      llvm::map_to_vector(std::array{read(1, lhsAxis), read(4, rhsAxis), read(6, lhsAxis)},
                          [&](Value scale) { return graph.cast(scale, getElementType(x)); }));
  Value scale = graph.div(graph.mul(scales[0], scales[1]), scales[2]);
  return quantize(graph, graph.mul(x, scale), read(7, lhsAxis), getElementType(node.getInput(7)));
}

Outputs convertMatMulInteger(Node &node) { return multiplyIntegers(node, ofInteger); }

Outputs convertConvInteger(Node &node) {
  return toChannelsFirst(node.graph, convolveIntegers(node, ofInteger));
}

Outputs convertQLinearMatMul(Node &node) {
  node.declareSettings(0);
  return requantize(node, multiplyIntegers(node, ofQLinear), -2, -1);
}

Outputs convertQLinearConv(Node &node) {
  node.declareSettings(0);
  return requantize(node, finishConvolution(node, convolveIntegers(node, ofQLinear), 8), 1, 1);
}

} // namespace

void addQuantizedConverters(ConverterTable &table) {
  table.insert({
      {"ConvInteger", convertConvInteger},
      {"DequantizeLinear", convertDequantizeLinear},
      {"DynamicQuantizeLinear", convertDynamicQuantizeLinear},
      {"MatMulInteger", convertMatMulInteger},
      {"QLinearConv", convertQLinearConv},
      {"QLinearMatMul", convertQLinearMatMul},
      {"QuantizeLinear", convertQuantizeLinear},
  });
}

} // namespace dropforge
