// Converters for the matmuls and convolutions that take codes.

#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Quantized/Parameters.h"
#include "lib/Onnx/Ops/Shared/BroadcastMatMul.h"
#include "lib/Onnx/Ops/Shared/ContribSchema.h"
#include "lib/Onnx/Ops/Shared/SlidingWindow.h"

namespace dropforge {
namespace {

enum Side : uint8_t { Left, Right };

/// A matmul's parameter may have a number for each row of its left operand, or for each column of
/// its right one. The reduction depth counts as 1, so that none can vary along it.
Granularity getMatrixGranularity(Value operand, Side side) {
  if (getRank(operand) == 1)
    return Granularity::perTensor();
  Shape shape = getShape(operand);
  shape[shape.size() - (side == Left ? 1 : 2)] = 1;
  return {shape, side == Left ? -2 : -1};
}

Codes readMatrix(Node &node, size_t position, size_t zeroPosition, Side side) {
  Value values = readBytes(node, position, 1);
  return {values, readZeroPoint(node, zeroPosition, getElementType(values),
                                getMatrixGranularity(values, side))};
}

/// Reads the scale of a matmul's `operand`, as `f32`.
Value readMatrixScale(Node &node, size_t position, Value operand, Side side) {
  return node.graph.cast(readScale(node, position, getMatrixGranularity(operand, side)),
                         node.graph.builder.getF32Type());
}

/// Multiplies with NumPy's broadcasting. `finish` takes the `i32` sums, of rank 2 or more.
Value multiplyIntegers(Node &node, Codes lhs, Codes rhs, function_ref<Value(Value)> finish) {
  return buildMatMul(node, lhs.values, rhs.values, [&](Value left, Value right) {
    Shape shape = getShape(left);
    shape.back() = getShape(right).back();
    // A zero point with batch axes gets the result's, and the others stay small.
    auto align = [&](Value zero, Side side) {
      if (getRank(zero) <= 2)
        return zero;
      Shape wanted = shape;
      wanted[wanted.size() - (side == Left ? 1 : 2)] = 1;
      return node.broadcastTo(zero, wanted);
    };
    return finish(
        multiplyCodes(node.graph, {left, align(lhs.zero, Left)}, {right, align(rhs.zero, Right)}));
  });
}

/// Turns `sums` into floats, and multiplies them by `lhsScale * rhsScale / divisor`. The last may
/// be null.
Value rescale(Node &node, Value sums, Value lhsScale, Value rhsScale, Value divisor = nullptr) {
  GraphBuilder &graph = node.graph;
  SmallVector<Value> scales = node.broadcastTogether({lhsScale, rhsScale});
  Value scale = graph.mul(scales[0], scales[1]);
  if (divisor) {
    scales = node.broadcastTogether({scale, divisor});
    scale = graph.div(scales[0], scales[1]);
  }
  return graph.mul(graph.cast(sums, getElementType(scale)),
                   node.broadcastTo(scale, getShape(sums)));
}

Outputs convertMatMulInteger(Node &node) {
  Codes lhs = readMatrix(node, 0, 2, Left);
  return multiplyIntegers(node, lhs, readMatrix(node, 1, 3, Right), std::identity());
}

/// A QLinearMatMul of 8-bit floats has no integers to multiply.
Value multiplySmallFloats(Node &node) {
  GraphBuilder &graph = node.graph;
  auto read = [&](size_t position, Side side) {
    Value codes = node.getInputOfRank(position, 1);
    return dequantize(graph, codes,
                      readQuantization(node, position + 1, getElementType(codes),
                                       getMatrixGranularity(codes, side)),
                      graph.builder.getF32Type());
  };
  Value lhs = read(0, Left), y = buildMatMul(node, lhs, read(3, Right));
  return quantizeToAnyType(
      graph, y,
      readQuantization(node, 6, getElementType(node.getInput(7)), getMatrixGranularity(y, Left)));
}

Outputs convertQLinearMatMul(Node &node) {
  node.declareSettings(0);
  if (llvm::any_of(std::array{0, 3, 7}, [&](size_t position) {
        Type type = node.getInput(position).getType();
        return isFloat(type) && isNarrow(type);
      }))
    return multiplySmallFloats(node);
  Codes lhs = readMatrix(node, 0, 2, Left), rhs = readMatrix(node, 3, 5, Right);
  return multiplyIntegers(node, lhs, rhs, [&](Value sums) {
    Value lhsScale = readMatrixScale(node, 1, lhs.values, Left);
    Value rhsScale = readMatrixScale(node, 4, rhs.values, Right);
    Value scaled = rescale(node, sums, lhsScale, rhsScale, readMatrixScale(node, 6, sums, Left));
    return node.graph.roundSaturate(scaled,
                                    readZeroPoint(node, 7, getElementType(readBytes(node, 7)),
                                                  getMatrixGranularity(sums, Left)));
  });
}

/// Multiplies `lhs` by the node's input 1, gives floats of the scale's type, and adds any bias. The
/// three positions are those of that input's scale and zero point, and of the bias.
Value multiplyToFloats(Node &node, Codes lhs, Value lhsScale, std::array<size_t, 3> positions) {
  auto [scale, zero, bias] = positions;
  Codes rhs = readMatrix(node, 1, zero, Right);
  Value y = multiplyIntegers(node, lhs, rhs, [&](Value sums) {
    return rescale(node, sums, lhsScale, readMatrixScale(node, scale, rhs.values, Right));
  });
  if (node.hasInput(bias))
    y = node.graph.add(
        y, node.broadcastTo(node.graph.cast(node.getFloatInput(bias), getElementType(y)),
                            getShape(y)));
  return node.graph.castBack(y, getElementType(node.getInput(scale)));
}

Outputs convertMatMulIntegerToFloat(Node &node) {
  node.declareSettings(0);
  Codes lhs = readMatrix(node, 0, 4, Left);
  return multiplyToFloats(node, lhs, readMatrixScale(node, 2, lhs.values, Left), {3, 5, 6});
}

Outputs convertDynamicQuantizeMatMul(Node &node) {
  node.declareSettings(1);
  auto [codes, quantization] = quantizeDynamically(node.graph, readWideFloats(node, 0, 1));
  return multiplyToFloats(node, {codes, quantization.zero}, quantization.scale, {2, 3, 4});
}

/// Where a convolution's operands, their zero points and its bias are among a node's inputs.
struct ConvInputs {
  size_t image, imageZero, filter, filterZero, bias;
};

/// Builds the node's integer convolution. The `i32` result has its channels last.
Value convolveIntegers(Node &node, ConvInputs at) {
  Value image = readBytes(node, at.image, 3), weights = readBytes(node, at.filter, 3), bias;
  if (node.getFlag("channels_last"))
    image = toChannelsFirst(node.graph, image);
  Filter filter(node, image, weights);
  Value input = readImage(node, image, filter.channels);
  WindowAttr window = readWindow(node, getSpatialSizes(input), filter.kernel);
  Value imageZero =
      readZeroPoint(node, at.imageZero, getElementType(image), Granularity::perTensor());
  Value filterZero =
      readZeroPoint(node, at.filterZero, getElementType(weights), {{filter.outputs}, 0});
  if (node.hasInput(at.bias)) {
    requireElementType(node, at.bias, node.graph.builder.getI32Type());
    bias = node.requireShape(node.getInput(at.bias), Dim(filter.outputs),
                             quote(node.getInputName(at.bias)) + " must match the output channels");
  }
  return convolveCodes(node.graph, {input, imageZero}, {filter.value, filterZero}, window,
                       filter.groups, bias);
}

Outputs convertConvInteger(Node &node) {
  return toChannelsFirst(node.graph, convolveIntegers(node, {0, 2, 1, 3, 4}));
}

Outputs convertQLinearConv(Node &node) {
  node.declareSettings(0);
  GraphBuilder &graph = node.graph;
  Value sums = convolveIntegers(node, {0, 2, 3, 5, 8});
  Granularity perChannel = {{getShape(sums).back()}, 0};
  auto read = [&](size_t position, const Granularity &granularity) {
    return graph.cast(readScale(node, position, granularity), graph.builder.getF32Type());
  };
  Value imageScale = read(1, Granularity::perTensor()), filterScale = read(4, perChannel);
  Value scaled = rescale(node, sums, imageScale, filterScale, read(6, perChannel));
  Value zero = readZeroPoint(node, 7, getElementType(readBytes(node, 7)), perChannel);
  Value result = graph.roundSaturate(scaled, zero);
  return node.getFlag("channels_last") ? result : toChannelsFirst(graph, result);
}

} // namespace

void registerIntegerProductOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"ConvInteger", convertConvInteger},
      {"MatMulInteger", convertMatMulInteger},
      {"QLinearConv", convertQLinearConv},
      {"QLinearMatMul", convertQLinearMatMul},
  };
  registry.add(onnxDomain, ops);
  registry.add(declareContribOp("DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias?"),
               convertDynamicQuantizeMatMul);
  registry.add(declareContribOp("MatMulIntegerToFloat",
                                "A B a_scale b_scale a_zero_point? b_zero_point? bias?"),
               convertMatMulIntegerToFloat);
  registry.add(
      withWindowAttributes(
          declareContribOp("QLinearConv",
                           "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B?"))
          .Attr("channels_last", "", onnx::AttributeProto::INT, /*required=*/false)
          .Attr("group", "", onnx::AttributeProto::INT, /*required=*/false),
      convertQLinearConv);
}

} // namespace dropforge
