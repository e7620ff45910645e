// Builds `df.quantize` and `df.dequantize`, and the ops that choose their parameters at run time.

#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Quantize.h"
#include "dropforge/IR/Quantization.h"

namespace dropforge {

bool Quantization::varies(int64_t along) const {
  return llvm::any_of(std::array{scale, zero}, [&](Value parameter) {
    return getRank(parameter) > 0 && getShape(parameter)[along] != 1;
  });
}

template <typename Op>
static Value convert(GraphBuilder &graph, Value input, const Quantization &quantization,
                     Type type) {
  return graph.create<Op>(getTensorType(getShape(input), type), input, quantization.scale,
                          quantization.zero, quantization.block,
                          quantization.block > 1 ? quantization.axis : 0);
}

Value quantize(GraphBuilder &graph, Value input, const Quantization &quantization) {
  return convert<QuantizeOp>(graph, input, quantization, getElementType(quantization.zero));
}

Value dequantize(GraphBuilder &graph, Value codes, const Quantization &quantization, Type type) {
  return convert<DequantizeOp>(graph, codes, quantization, type);
}

Value spreadParameter(GraphBuilder &graph, Value parameter, const Quantization &quantization,
                      ArrayRef<Dim> shape) {
  int64_t axis = quantization.axis;
  Shape own = getShape(parameter);
  if (quantization.block > 1 && !own.empty() && own[axis] != 1) {
    Shape repeated = own;
    repeated.insert(repeated.begin() + axis + 1, quantization.block);
    own[axis] = own[axis] * quantization.block;
    parameter = graph.reshape(graph.broadcast(graph.unsqueeze(parameter, axis + 1), repeated), own);
    parameter = graph.narrow(parameter, axis, 0, shape[axis]);
  }
  return graph.broadcast(parameter, shape);
}

Value divideInOwnType(GraphBuilder &graph, Value input, Value scale) {
  // Without these casts, `--df-widen-halves` would keep the values unrounded.
  Type type = getElementType(input);
  auto round = [&](Value value) { return graph.cast(graph.cast(value, widenHalf(type)), type); };
  return graph.cast(round(graph.div(round(input), round(scale))), graph.builder.getF32Type());
}

Quantization fitRange(GraphBuilder &graph, Value input, ArrayRef<int64_t> axes, Type type) {
  Value origin = graph.scalar(0, getElementType(input));
  Value lowest = graph.min(graph.reduce(ReduceKind::Min, input, axes), origin);
  Value range = graph.sub(graph.max(graph.reduce(ReduceKind::Max, input, axes), origin), lowest);
  // An input of zeros gets a scale of 1, as in ONNX Runtime.
  Value scale = graph.select(graph.compare(Predicate::Eq, range, 0), graph.splat(1, range),
                             graph.div(range, graph.splat(255, range)));
  return {scale, graph.roundSaturate(graph.neg(graph.div(lowest, scale)),
                                     graph.scalar(double(getIntegerRange(type).first), type))};
}

Quantization fitMagnitude(GraphBuilder &graph, Value input, ArrayRef<int64_t> axes) {
  auto bitcast = [&](Value value, Type type) {
    return graph.create<BitcastOp>(getTensorType(getShape(value), type), value);
  };
  // Without their signs, the bits of floats have the order of the magnitudes, with NaN on top. So
  // the maximum takes one instruction, where one of floats that keeps NaN takes four.
  Value bits = bitcast(input, graph.builder.getI32Type());
  bits = graph.binary(BinaryKind::And, bits, graph.splat(INT32_MAX, bits));
  Value largest = bitcast(graph.reduce(ReduceKind::Max, bits, axes), getElementType(input));
  // Zeros get a scale of 0, with which any code stands for them.
  return {graph.div(largest, graph.splat(127, largest)),
          graph.scalar(0, graph.builder.getI8Type())};
}

Value roundToBlocks(GraphBuilder &graph, Value input, int64_t block) {
  int64_t last = getRank(input) - 1;
  Shape shape = getShape(input);
  Dim depth = shape.pop_back_val(), blocks = ceilDiv(depth, block);
  Type type = getElementType(input);
  input =
      graph.padAxis(graph.cast(input, graph.builder.getF32Type()), last, 0, blocks * block - depth);
  shape.push_back(blocks);
  Type i8 = graph.builder.getI8Type(), statistics = getTensorType(shape, getElementType(input));
  auto op =
      QuantizeBlocksOp::create(graph.builder, graph.location, getTensorType(getShape(input), i8),
                               statistics, statistics, input, block);
  return dequantize(graph, op.getCodes(), {op.getScale(), graph.scalar(0, i8), block, last}, type);
}

} // namespace dropforge
