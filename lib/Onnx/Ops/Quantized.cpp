// Converters for quantisation, and for the integer matmuls and convolutions of quantised models.
//
// The integer ops run on the float kernels and libraries. They are still exact, since the reduction
// is split into parts whose sums a float32 holds without rounding.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Conv.h"
#include "lib/Onnx/Ops/Casts.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/BroadcastMatMul.h"
#include "lib/Onnx/Ops/Shared/SlidingWindow.h"

namespace dropforge {
namespace {

/// Returns the scale or zero point at `position` in a form that broadcasts to `shape`. It may be
/// one number, a vector along `axis`, or with `block_size` one number for each block of `axis`.
Value alignParameter(Node &node, size_t position, ArrayRef<Dim> shape, int64_t axis) {
  GraphBuilder &graph = node.graph;
  Value parameter = node.getInput(position);
  if (getElementCount(parameter) == 1)
    return graph.reshape(parameter, {});
  std::string rule = quote(node.getInputName(position)) + " must match the quantised axis";
  axis = normalizeAxis(axis, int64_t(shape.size()));
  if (int64_t block = node.hasAttribute("block_size") ? node.getInt("block_size") : 0) {
    if (block < 0 || block > INT32_MAX)
      refuse(DiagnosticCode::UnsupportedAttribute, "'block_size' must be positive, but is {0}",
             block);
    Shape blocks(shape);
    blocks[axis] = ceilDiv(shape[axis], block);
    Value numbers = graph.iota(shape[axis], 0);
    return graph.gather(node.requireShape(parameter, blocks, rule),
                        graph.div(numbers, graph.splatSize(block, numbers)), axis);
  }
  if (getRank(parameter) > 1)
    return node.broadcastTo(parameter, shape);
  Shape line(shape.size() - axis, 1);
  line.front() = shape[axis];
  return graph.reshape(node.requireShape(parameter, shape[axis], rule), line);
}

/// Casts the input at `position` to `type`, and subtracts the zero point at `zeroPosition` if the
/// node has one.
Value subtractZeroPoint(Node &node, size_t position, size_t zeroPosition, int64_t axis, Type type) {
  GraphBuilder &graph = node.graph;
  Value x = graph.cast(node.getInput(position), type);
  if (!node.hasInput(zeroPosition))
    return x;
  requireSameElementType({node.getInput(position), node.getInput(zeroPosition)});
  return graph.sub(x, graph.cast(alignParameter(node, zeroPosition, getShape(x), axis), type));
}

/// Finishes quantising `x`, which is already divided by the scale: rounds it, adds the zero point
/// unless `zero` is null, saturates, and casts to `type`.
Value quantize(GraphBuilder &graph, Value x, Value zero, Type type, bool saturates = true) {
  x = graph.cast(x, graph.builder.getF32Type());
  if (!isFloat(type))
    x = graph.unary(UnaryKind::Round, x);
  if (zero)
    x = graph.add(x, graph.cast(zero, getElementType(x)));
  return graph.cast(saturates || !isFloat(type) ? saturate(graph, x, type) : x, type);
}

int64_t getQuantizedAxis(Node &node) { return node.hasAttribute("axis") ? node.getInt("axis") : 1; }

/// Returns the element type that `attribute` names, or else the scale's. float32 replaces a type
/// that has no arithmetic, such as float8e8m0.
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
    refuse(DiagnosticCode::UnsupportedAttribute,
           "'output_dtype' must be the zero point's {0}, but is {1}", getElementName(type),
           getElementName(node.getType("output_dtype")));
  // The specification divides in `precision`, so casts round the operands and the quotient to it.
  auto round = [&](Value value) {
    return graph.cast(graph.cast(value, widenHalf(precision)), precision);
  };
  return quantize(graph, round(graph.div(round(x), round(read(1)))),
                  node.hasInput(2) ? read(2) : nullptr, type,
                  !node.hasAttribute("saturate") || node.getInt("saturate"));
}

Outputs convertDequantizeLinear(Node &node) {
  node.declareSettings(1);
  GraphBuilder &graph = node.graph;
  Type type = getPrecision(node, "output_dtype"), working = widenHalf(type);
  Value x = subtractZeroPoint(node, 0, 2, getQuantizedAxis(node), working);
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

/// Where the two operands of a matmul or convolution, and their zero points, are among a node's
/// inputs.
struct InputPositions {
  size_t lhs, lhsZero, rhs, rhsZero;
};
constexpr InputPositions integerOpInputs = {0, 2, 1, 3}, qLinearOpInputs = {0, 2, 3, 5};

/// Returns a bound on `|element - zeroPoint|` for the 8-bit input at `position`.
int64_t getMagnitude(Node &node, size_t position, size_t zeroPosition) {
  Type type = getElementType(node.getInput(position));
  if (getElementBytes(type) != 1 || isBool(type))
    refuse(DiagnosticCode::UnsupportedType, "{0} must have 8 bits, but is {1}",
           quote(node.getInputName(position)), getElementName(type));
  bool isSymmetric = !isUnsigned(type) &&
                     (!node.hasInput(zeroPosition) || matchSplat(node.getInput(zeroPosition)) == 0);
  return isSymmetric ? 128 : 255;
}

/// Builds the matmul or convolution over the indices [start, start + size) of the reduction depth,
/// in the float `type`.
using PartBuilder = function_ref<Value(const Dim &start, const Dim &size, Type type)>;

/// Builds an exact `i32` result for a reduction over `depth` indices, each of which adds `terms`
/// multiplications (a convolution's taps). A float32 holds every integer up to 2^24, so the depth
/// is split into parts whose sums cannot exceed that. If the depth is symbolic, or needs too many
/// parts, it is summed at once in float64.
Value sumExactly(Node &node, InputPositions at, const Dim &depth, const Dim &terms,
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

Value multiplyIntegers(Node &node, InputPositions at) {
  GraphBuilder &graph = node.graph;
  Value lhs = node.getInputOfRank(at.lhs, 1), rhs = node.getInputOfRank(at.rhs, 1);
  int64_t left = getRank(lhs) - 1, right = std::max<int64_t>(getRank(rhs) - 2, 0);
  Dim depth = node.facts.requireEqual(getShape(lhs)[left], getShape(rhs)[right],
                                      "the inner dimensions must match");
  auto buildPart = [&](const Dim &start, const Dim &size, Type type) {
    return buildMatMul(
        node,
        graph.narrow(subtractZeroPoint(node, at.lhs, at.lhsZero, -2, type), left, start, size),
        graph.narrow(subtractZeroPoint(node, at.rhs, at.rhsZero, -1, type), right, start, size));
  };
  if (isNarrow(lhs.getType()) || isNarrow(rhs.getType()))
    return buildPart(0, depth, graph.builder.getF32Type());
  return sumExactly(node, at, depth, 1, buildPart);
}

/// Builds the node's integer convolution. The `i32` result has its channels last.
Value convolveIntegers(Node &node, InputPositions at) {
  GraphBuilder &graph = node.graph;
  Shape image = getShape(node.getInputOfRank(at.lhs, 3)),
        filter = getShape(node.getInputOfRank(at.rhs, 3));
  // The reduction is split by input channel. With groups, a part of each group's channels is not
  // one slice of the input, so a grouped convolution is never split.
  bool isSplit = node.getInt("group") == 1;
  if (isSplit)
    node.facts.requireEqual(image[1], filter[1], "the input's channels must match the weights'");
  auto buildPart = [&](const Dim &start, const Dim &size, Type type) {
    auto read = [&](size_t position, size_t zeroPosition, int64_t axis) {
      Value whole = subtractZeroPoint(node, position, zeroPosition, axis, type);
      return isSplit ? graph.narrow(whole, 1, start, size) : whole;
    };
    Value sums = buildConv(node, read(at.lhs, at.lhsZero, 1), read(at.rhs, at.rhsZero, 0));
    sums.getDefiningOp<ConvOp>().setExact(true);
    return sums;
  };
  return sumExactly(node, at, isSplit ? filter[1] : 1,
                    product(ArrayRef(filter).drop_front(1 + isSplit)), buildPart);
}

/// Rescales the integer `sums` of a QLinear op, and quantises them to its output type. A scale that
/// is a vector lies along `lhsAxis` or `rhsAxis` of the sums.
Value requantize(Node &node, Value sums, int64_t lhsAxis, int64_t rhsAxis) {
  GraphBuilder &graph = node.graph;
  Value x = graph.cast(sums, graph.builder.getF32Type());
  auto read = [&](size_t position, int64_t axis) {
    return alignParameter(node, position, getShape(x), axis);
  };
  SmallVector<Value> scales = node.broadcastTogether(
      llvm::map_to_vector(std::array{read(1, lhsAxis), read(4, rhsAxis), read(6, lhsAxis)},
                          [&](Value scale) { return graph.cast(scale, getElementType(x)); }));
  Value scale = graph.div(graph.mul(scales[0], scales[1]), scales[2]);
  return quantize(graph, graph.mul(x, scale), read(7, lhsAxis), getElementType(node.getInput(7)));
}

Outputs convertMatMulInteger(Node &node) { return multiplyIntegers(node, integerOpInputs); }

Outputs convertConvInteger(Node &node) {
  return toChannelsFirst(node.graph, convolveIntegers(node, integerOpInputs));
}

Outputs convertQLinearMatMul(Node &node) {
  node.declareSettings(0);
  return requantize(node, multiplyIntegers(node, qLinearOpInputs), -2, -1);
}

Outputs convertQLinearConv(Node &node) {
  node.declareSettings(0);
  return requantize(node, finishConvolution(node, convolveIntegers(node, qLinearOpInputs), 8), 1,
                    1);
}

} // namespace

void registerQuantizedOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"ConvInteger", convertConvInteger},
      {"DequantizeLinear", convertDequantizeLinear},
      {"DynamicQuantizeLinear", convertDynamicQuantizeLinear},
      {"MatMulInteger", convertMatMulInteger},
      {"QLinearConv", convertQLinearConv},
      {"QLinearMatMul", convertQLinearMatMul},
      {"QuantizeLinear", convertQuantizeLinear},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
