// Converters for ONNX Runtime's QLinear ops, which its quantiser writes in the QOperator format.
//
// Each is a float op between dequantisations and a quantisation, and is imported as just that. The
// passes then treat it as they treat a file in the QDQ format.

#include "dropforge/IR/Ops/Softmax.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Pooling.h"
#include "lib/Onnx/Ops/Quantized/Parameters.h"
#include "lib/Onnx/Ops/Shared/BroadcastMatMul.h"
#include "lib/Onnx/Ops/Shared/ContribSchema.h"
#include "lib/Onnx/Ops/Shared/SlidingWindow.h"

namespace dropforge {
namespace {

/// Dequantises the input at `position`, which its scale and its zero point follow. They may have a
/// number for each index of `axis`, if that is given.
Value readReal(Node &node, size_t position, int64_t rank = 0,
               std::optional<int64_t> axis = std::nullopt) {
  node.declareSettings(0);
  Value codes = readBytes(node, position, rank);
  return dequantize(
      node.graph, codes,
      readQuantization(node, position + 1, getElementType(codes), {getShape(codes), axis}),
      node.graph.builder.getF32Type());
}

/// Quantises `y` by the scale at `position` and the zero point after it, to the type of the input
/// at `like`.
Value quantizeResult(Node &node, Value y, size_t position, size_t like = 0) {
  return quantizeToAnyType(node.graph, y,
                           readQuantization(node, position, getElementType(node.getInput(like)),
                                            Granularity::perTensor()));
}

template <BinaryKind Kind>
Outputs convertBinary(Node &node) {
  SmallVector<Value> x = node.broadcastTogether({readReal(node, 0), readReal(node, 3)});
  return quantizeResult(node, node.graph.binary(Kind, x[0], x[1]), 6);
}

Outputs convertSigmoid(Node &node) {
  return quantizeResult(node, node.graph.unary(UnaryKind::Sigmoid, readReal(node, 0)), 3);
}

Outputs convertLeakyRelu(Node &node) {
  GraphBuilder &graph = node.graph;
  Value x = readReal(node, 0), leaked = graph.mul(x, node.getFloat("alpha"));
  return quantizeResult(node, graph.select(graph.compare(Predicate::Lt, x, 0), leaked, x), 3);
}

Outputs convertWhere(Node &node) {
  requireElementType(node, 0, node.graph.builder.getI1Type());
  SmallVector<Value> x =
      node.broadcastTogether({node.getInput(0), readReal(node, 1), readReal(node, 4)});
  return quantizeResult(node, node.graph.select(x[0], x[1], x[2]), 7, /*like=*/1);
}

Outputs convertSoftmax(Node &node) {
  GraphBuilder &graph = node.graph;
  Value x = readReal(node, 0, 1);
  int64_t axis = node.getAxis(getRank(x)), last = getRank(x) - 1;
  // The attribute is the opset of the Softmax that the node replaced.
  bool mergesAxes = node.getInt("opset") < 13;
  Value y = graph.create<SoftmaxOp>(
      mergesAxes ? graph.flattenFrom(x, axis) : graph.moveAxis(x, axis, last), /*log=*/false);
  return quantizeResult(
      node, mergesAxes ? graph.reshape(y, getShape(x)) : graph.moveAxis(y, last, axis), 3);
}

Outputs convertConcat(Node &node) {
  size_t count = node.getInputValues().size();
  if (count % 3 != 2)
    refuse("each tensor to concatenate needs a scale and a zero point, but there are {0} inputs",
           count);
  SmallVector<Value> parts = {readReal(node, 2, 1)};
  Shape shape = getShape(parts[0]);
  int64_t axis = node.getAxis(int64_t(shape.size()));
  for (size_t position = 5; position < count; position += 3) {
    Value part = readReal(node, position, int64_t(shape.size()));
    shape[axis] = getShape(part)[axis];
    parts.push_back(node.requireShape(part, shape, "the inputs must agree on the other axes"));
  }
  return quantizeResult(node, node.graph.concat(parts, axis), 0, /*like=*/1);
}

/// Applies `pool` to the node's image with its channels last, and quantises the result.
Value convertPool(Node &node, function_ref<Value(Value)> pool) {
  Value x = readReal(node, 0, 3);
  return quantizeResult(node,
                        node.getFlag("channels_last")
                            ? pool(x)
                            : toChannelsFirst(node.graph, pool(toChannelsLast(node.graph, x))),
                        3);
}

Outputs convertAveragePool(Node &node) {
  return convertPool(node, [&](Value image) { return buildAveragePool(node, image); });
}

Outputs convertGlobalAveragePool(Node &node) {
  return convertPool(node, [&](Value image) {
    return node.graph.reduce(ReduceKind::Mean, image,
                             llvm::to_vector(llvm::seq<int64_t>(1, getRank(image) - 1)));
  });
}

Outputs convertReduceMean(Node &node) {
  Value x = readReal(node, 0);
  SmallVector<int64_t> axes = normalizeAxes(node.getInts("axes"), getRank(x));
  if (axes.empty())
    axes = llvm::to_vector(llvm::seq(getRank(x)));
  llvm::sort(axes);
  Value mean = node.graph.reduce(ReduceKind::Mean, x, axes);
  if (!node.getInt("keepdims"))
    for (int64_t axis : llvm::reverse(axes))
      mean = node.graph.squeeze(mean, axis);
  return quantizeResult(node, mean, 3);
}

Outputs convertGemm(Node &node) {
  GraphBuilder &graph = node.graph;
  Type f32 = graph.builder.getF32Type(), i32 = graph.builder.getI32Type();
  auto readMatrix = [&](size_t position, bool isTransposed, std::optional<int64_t> axis) {
    if (getRank(node.getInput(position)) != 2)
      refuse("{0} must be a matrix, but has shape {1}", quote(node.getInputName(position)),
             toString(getShape(node.getInput(position))));
    Value matrix = readReal(node, position, 2, axis);
    return isTransposed ? graph.transposeMatrix(matrix) : matrix;
  };
  Value lhs = readMatrix(0, node.getFlag("transA"), std::nullopt);
  Value y =
      buildMatMul(node, lhs, readMatrix(3, node.getFlag("transB"), node.getFlag("transB") ? 0 : 1));
  // The bias has the scale of the integer sums.
  if (node.hasInput(6)) {
    requireElementType(node, 6, i32);
    Value bias = node.getInput(6);
    Value scale = graph.mul(graph.cast(readScale(node, 4, {{getShape(y).back()}, 0}), f32),
                            graph.cast(readScale(node, 1, Granularity::perTensor()), f32));
    if (getShape(bias) != Shape{getShape(y).back()}) {
      bias = node.broadcastTo(bias, getShape(y));
      scale = graph.broadcast(scale, {1, getShape(y).back()});
    }
    y = graph.add(y, dequantize(graph, bias, {scale, graph.scalar(0, i32)}, f32));
  }
  y = graph.mul(y, node.getFloat("alpha"));
  return node.hasInput(7) ? quantizeResult(node, y, 7, /*like=*/node.hasInput(8) ? 8 : 0) : y;
}

} // namespace

void registerQLinearOps(OpRegistry &registry) {
  using Attribute = onnx::AttributeProto;
  constexpr int64_t off = 0, lastAxis = -1;
  constexpr StringLiteral unary = "X X_scale X_zero_point? Y_scale Y_zero_point?",
                          binary = "A A_scale A_zero_point? B B_scale B_zero_point? C_scale "
                                   "C_zero_point?";
  registry.add(declareContribOp("QGemm",
                                "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? "
                                "y_zero_point?")
                   .Attr("alpha", "", Attribute::FLOAT, 1.0F)
                   .Attr("transA", "", Attribute::INT, off)
                   .Attr("transB", "", Attribute::INT, off),
               convertGemm);
  registry.add(declareContribOp("QLinearAdd", binary), convertBinary<BinaryKind::Add>);
  registry.add(declareContribOp("QLinearAveragePool", unary)
                   .Attr("auto_pad", "", Attribute::STRING, /*required=*/false)
                   .Attr("ceil_mode", "", Attribute::INT, off)
                   .Attr("channels_last", "", Attribute::INT, off)
                   .Attr("count_include_pad", "", Attribute::INT, off)
                   .Attr("kernel_shape", "", Attribute::INTS)
                   .Attr("pads", "", Attribute::INTS, /*required=*/false)
                   .Attr("strides", "", Attribute::INTS, /*required=*/false),
               convertAveragePool);
  registry.add(declareContribOp("QLinearConcat", "Y_scale Y_zero_point inputs*")
                   .Attr("axis", "", Attribute::INT),
               convertConcat);
  registry.add(declareContribOp("QLinearGlobalAveragePool", unary)
                   .Attr("channels_last", "", Attribute::INT, off),
               convertGlobalAveragePool);
  registry.add(
      declareContribOp("QLinearLeakyRelu", unary).Attr("alpha", "", Attribute::FLOAT, 0.01F),
      convertLeakyRelu);
  registry.add(declareContribOp("QLinearMul", binary), convertBinary<BinaryKind::Mul>);
  registry.add(declareContribOp("QLinearReduceMean", unary)
                   .Attr("axes", "", Attribute::INTS)
                   .Attr("keepdims", "", Attribute::INT),
               convertReduceMean);
  registry.add(declareContribOp("QLinearSigmoid", unary), convertSigmoid);
  registry.add(declareContribOp("QLinearSoftmax", unary)
                   .Attr("axis", "", Attribute::INT, lastAxis)
                   .Attr("opset", "", Attribute::INT),
               convertSoftmax);
  registry.add(declareContribOp("QLinearWhere", "condition X x_scale x_zero_point Y y_scale "
                                                "y_zero_point z_scale z_zero_point"),
               convertWhere);
}

} // namespace dropforge
