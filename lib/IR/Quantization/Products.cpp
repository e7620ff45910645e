// Integer matmuls and convolutions with zero points.
//
// The kernels multiply the codes as they are, and elementwise ops in their epilogues correct for
// the zero points. With `a` and `b` along the reduction depth:
//
//   sum((a - za) * (b - zb))  =  sum(a * b)  -  za * sum(b)  -  zb * sum(a - za)
//
// `sum(b)` is a constant for weights, and the last term is usually absent, since `centerWeights`
// removes `zb`. All terms wrap around in 32 bits, so the result is exact whenever it fits.

#include "dropforge/IR/Quantization.h"

namespace dropforge {
namespace {

Value dropIfZero(Value zero) { return zero && matchUniform(zero) != 0 ? zero : nullptr; }

/// Adds `bias - zero * sum(weights)` to `sums`. `zero` and `bias` may be null.
Value addOffset(GraphBuilder &graph, Value sums, Value zero, Value weights, ArrayRef<int64_t> axes,
                Value bias) {
  if (zero) {
    Value offset = sumWeights(graph, weights, axes);
    // A zero point for each row makes the correction as large as the result.
    if (getRank(zero) > 0)
      offset = graph.broadcast(offset, getShape(sums));
    offset = graph.mul(offset, graph.neg(graph.cast(zero, getElementType(sums))));
    bias = bias ? graph.add(offset, bias) : offset;
  }
  return bias ? graph.add(sums, bias) : sums;
}

/// Subtracts `zero * rowSums` from `sums`.
Value subtractRowTerm(GraphBuilder &graph, Value sums, Value rowSums, Value zero) {
  return graph.sub(sums, graph.mul(graph.broadcast(rowSums, getShape(sums)),
                                   graph.cast(zero, getElementType(sums))));
}

} // namespace

Value multiplyCodes(GraphBuilder &graph, Codes lhs, Codes rhs, Value bias) {
  Type i32 = graph.builder.getI32Type();
  lhs.zero = dropIfZero(lhs.zero);
  rhs = centerWeights(graph, rhs);
  Value sums = addOffset(graph, graph.matmul(lhs.values, rhs.values, i32), lhs.zero, rhs.values,
                         getRank(rhs.values) - 2, bias);
  if (!rhs.zero)
    return sums;
  Value row = graph.cast(lhs.values, i32);
  if (lhs.zero)
    row = graph.sub(row, graph.cast(lhs.zero, i32));
  return subtractRowTerm(graph, sums, graph.reduce(ReduceKind::Sum, row, getRank(row) - 1),
                         rhs.zero);
}

Value convolveCodes(GraphBuilder &graph, Codes image, Codes filter, WindowAttr window,
                    int64_t groups, Value bias) {
  image.zero = dropIfZero(image.zero);
  filter = centerWeights(graph, filter);
  // Each group would need its own sums of the windows, and a grouped filter is small. So it is
  // widened instead, until it holds its differences from the zero point.
  if (filter.zero && groups > 1)
    filter = {subtractInShorts(graph, filter), nullptr};

  auto convolve = [&](Value weights, Value offset) {
    Value sums = graph.conv(image.values, weights, window, groups, graph.builder.getI32Type(),
                            window.isPadded() ? image.zero : nullptr);
    return addOffset(graph, sums, image.zero, weights,
                     llvm::to_vector(llvm::seq(getRank(weights) - 1)), offset);
  };
  Value sums = convolve(filter.values, bias);
  if (!filter.zero)
    return sums;
  Shape oneOutput = getShape(filter.values);
  oneOutput.back() = 1;
  Value windowSums = convolve(graph.filled(1, oneOutput, graph.builder.getI8Type()), nullptr);
  return subtractRowTerm(graph, sums, windowSums, filter.zero);
}

} // namespace dropforge
