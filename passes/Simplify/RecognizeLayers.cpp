// Pattern matching for GELU, LayerNorm, RMSNorm and softmax, which exporters write as several ops.
// Each pattern is matched backwards from its last op, which is a multiplication or a division.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/LayerNorm.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Softmax.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_RECOGNIZELAYERS
#include "dropforge/Passes/Passes.h.inc"

namespace {

// A matcher returns null for a value that does not match. It also accepts null, so that matchers
// can be nested without a test at each level.

BinaryOp matchBinary(Value value, BinaryKind kind) {
  auto op = value ? value.getDefiningOp<BinaryOp>() : nullptr;
  return op && op.getKind() == kind ? op : nullptr;
}

Value matchUnary(Value value, UnaryKind kind) {
  auto op = value ? value.getDefiningOp<UnaryOp>() : nullptr;
  return op && op.getKind() == kind ? op.getInput() : nullptr;
}

ReduceOp matchReduce(Value value, ReduceKind kind) {
  auto op = value ? value.getDefiningOp<ReduceOp>() : nullptr;
  return op && op.getKind() == kind ? op : nullptr;
}

Value matchBroadcast(Value value) {
  auto op = value ? value.getDefiningOp<BroadcastOp>() : nullptr;
  return op ? op.getInput() : nullptr;
}

/// The two operands of a binary op, one of which is filled with one number.
struct WithConstant {
  Value value;
  double constant = 0;
};

/// Matches `value + constant` or `value * constant`, as `kind` says, in either order.
WithConstant matchWithConstant(Value result, BinaryKind kind) {
  if (BinaryOp op = matchBinary(result, kind))
    for (int side : {0, 1})
      if (std::optional<double> constant = matchSplat(op->getOperand(side)))
        return {op->getOperand(1 - side), *constant};
  return {};
}

/// Matches `value * constant`, or a division by the constant's reciprocal.
WithConstant matchScaled(Value result) {
  if (BinaryOp quotient = matchBinary(result, BinaryKind::Div))
    if (std::optional<double> divisor = matchSplat(quotient.getRhs()))
      return {quotient.getLhs(), 1 / *divisor};
  return matchWithConstant(result, BinaryKind::Mul);
}

/// Allows for constants that were written with fewer digits than a float has, or that were rounded
/// to the half precision of `like`.
bool isClose(double found, double expected, Value like) {
  Type type = like ? getElementType(like) : nullptr;
  double tolerance = !type || !isHalf(type) ? 1e-5 : type.isF16() ? 0x1p-11 : 0x1p-8;
  return std::abs(found / expected - 1) < tolerance;
}

/// A tree of multiplications, flattened to a constant coefficient and the other factors. Exporters
/// multiply in different orders, and this makes them all compare equal.
struct Product {
  /// `leaf` counts as one factor, even if it is a product itself.
  Product(Value root, Value leaf) { collect(root, leaf, /*depth=*/3); }

  void collect(Value value, Value leaf, int depth) {
    if (value != leaf && depth > 0) {
      if (auto [scaled, constant] = matchScaled(value); scaled) {
        coefficient *= constant;
        return collect(scaled, leaf, depth - 1);
      }
      if (BinaryOp product = matchBinary(value, BinaryKind::Mul)) {
        collect(product.getLhs(), leaf, depth - 1);
        return collect(product.getRhs(), leaf, depth - 1);
      }
    }
    factors.push_back(value);
  }

  /// Whether this is `constant` times the `values`, in any order.
  bool is(double constant, ArrayRef<Value> values) const {
    return isClose(coefficient, constant, values.front()) &&
           std::ranges::is_permutation(factors, values);
  }

  double coefficient = 1;
  SmallVector<Value> factors;
};

/// Matches `1 + erf(x/sqrt(2))` or its approximation by tanh. Gives `x` and the kind of GELU.
std::pair<Value, UnaryKind> matchGeluGate(Value gate) {
  auto [curve, offset] = matchWithConstant(gate, BinaryKind::Add);
  if (offset != 1)
    return {};
  if (auto [x, scale] = matchScaled(matchUnary(curve, UnaryKind::Erf));
      isClose(scale, M_SQRT1_2, x))
    return {x, UnaryKind::Gelu};
  auto [polynomial, scale] = matchScaled(matchUnary(curve, UnaryKind::Tanh));
  if (BinaryOp sum = matchBinary(polynomial, BinaryKind::Add);
      sum && isClose(scale, geluTanhScale, polynomial))
    for (int side : {0, 1})
      if (Value x = sum->getOperand(side);
          Product(sum->getOperand(1 - side), x).is(geluTanhCubic, {x, x, x}))
        return {x, UnaryKind::GeluTanh};
  return {};
}

/// Recognises `0.5 * x * gate`.
Value recognizeGelu(Value result, GraphBuilder &graph) {
  for (Value gate : Product(result, nullptr).factors)
    if (auto [x, kind] = matchGeluGate(gate); x && Product(result, x).is(0.5, {x, gate}))
      return graph.unary(kind, x);
  return nullptr;
}

/// Matches `x / broadcast(y)` or `x * broadcast(1 / y)`. Gives `x` and `y`.
std::pair<Value, Value> matchRowQuotient(Value result) {
  if (BinaryOp quotient = matchBinary(result, BinaryKind::Div))
    return {quotient.getLhs(), matchBroadcast(quotient.getRhs())};
  if (BinaryOp product = matchBinary(result, BinaryKind::Mul))
    for (int side : {0, 1})
      if (BinaryOp inverse =
              matchBinary(matchBroadcast(product->getOperand(side)), BinaryKind::Div);
          inverse && matchSplat(inverse.getLhs()) == 1)
        return {product->getOperand(1 - side), inverse.getRhs()};
  return {};
}

/// Matches `x - broadcast(reduce(x))`, with a reduction over the same axes as `like`. Gives `x`.
Value matchShifted(Value shifted, ReduceKind kind, ReduceOp like) {
  BinaryOp difference = matchBinary(shifted, BinaryKind::Sub);
  ReduceOp reduce = difference ? matchReduce(matchBroadcast(difference.getRhs()), kind) : nullptr;
  bool matches =
      reduce && reduce.getInput() == difference.getLhs() && reduce.getAxes() == like.getAxes();
  return matches ? difference.getLhs() : nullptr;
}

/// Applies `Op`, which works along the last axis, to the `axes` of `x` merged into one. Returns
/// null unless they are the last axes of `x`.
template <typename Op, typename... Attributes>
Value buildOnRows(GraphBuilder &graph, Value x, ArrayRef<int64_t> axes,
                  const Attributes &...attributes) {
  if (!x || !isFloat(x.getType()) || axes.front() + int64_t(axes.size()) != getRank(x))
    return nullptr;
  Value rows = graph.flattenFrom(x, axes.front());
  return graph.reshape(graph.create<Op>(rows, attributes...), getShape(x));
}

/// Matches `x / sqrt(broadcast(y))`, also with a reciprocal or a power of -0.5. Gives `x` and `y`.
std::pair<Value, Value> matchRootQuotient(Value result) {
  if (BinaryOp product = matchBinary(result, BinaryKind::Mul))
    for (int side : {0, 1})
      if (BinaryOp power = matchBinary(matchBroadcast(product->getOperand(side)), BinaryKind::Pow);
          power && matchSplat(power.getRhs()) == -0.5)
        return {product->getOperand(1 - side), power.getLhs()};
  auto [x, root] = matchRowQuotient(result);
  return {x, matchUnary(root, UnaryKind::Sqrt)};
}

/// Recognises `c / sqrt(mean(c * c) + epsilon)`. That is a LayerNorm of `x` if `c = x - mean(x)`,
/// and otherwise an RMSNorm of `c`.
Value recognizeLayerNorm(Value result, GraphBuilder &graph) {
  auto [centred, radicand] = matchRootQuotient(result);
  auto [variance, epsilon] = matchWithConstant(radicand, BinaryKind::Add);
  ReduceOp mean = matchReduce(variance, ReduceKind::Mean);
  if (!mean || !Product(mean.getInput(), centred).is(1, {centred, centred}))
    return nullptr;
  Value x = matchShifted(centred, ReduceKind::Mean, mean);
  return buildOnRows<LayerNormOp>(graph, x ? x : centred, mean.getAxes(), APFloat(epsilon),
                                  /*rms=*/!x);
}

/// Recognises `e / sum(e)`, where `e = exp(x - max(x))`.
Value recognizeSoftmax(Value result, GraphBuilder &graph) {
  auto [exponentials, total] = matchRowQuotient(result);
  ReduceOp sum = matchReduce(total, ReduceKind::Sum);
  if (!sum || sum.getInput() != exponentials)
    return nullptr;
  Value x = matchShifted(matchUnary(exponentials, UnaryKind::Exp), ReduceKind::Max, sum);
  return buildOnRows<SoftmaxOp>(graph, x, sum.getAxes(), /*log=*/false);
}

struct RecognizeLayers : impl::RecognizeLayersBase<RecognizeLayers> {
  void runOnOperation() override {
    getOperation().walk([&](BinaryOp op) {
      IRRewriter rewriter(op);
      GraphBuilder graph(rewriter, op.getLoc());
      for (auto [recognize, counter] :
           {std::pair(&recognizeGelu, &numGelus), std::pair(&recognizeLayerNorm, &numLayerNorms),
            std::pair(&recognizeSoftmax, &numSoftmaxes)})
        if (Value layer = recognize(op, graph)) {
          ++*counter;
          return rewriter.replaceOp(op, layer);
        }
    });
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }
};

} // namespace
} // namespace dropforge
