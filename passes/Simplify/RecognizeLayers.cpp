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

// Each matcher gives null, or nothing, for a value that does not match or is itself null.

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
  auto op = value.getDefiningOp<BroadcastOp>();
  return op ? op.getInput() : nullptr;
}

struct WithConstant {
  Value value;
  double constant = 0;
};

/// `value + constant` or `value * constant`, in either order.
WithConstant matchWithConstant(Value result, BinaryKind kind) {
  if (BinaryOp op = matchBinary(result, kind))
    for (int side : {0, 1})
      if (std::optional<double> constant = matchSplat(op->getOperand(side)))
        return {op->getOperand(1 - side), *constant};
  return {};
}

WithConstant matchScaled(Value result) {
  if (BinaryOp quotient = matchBinary(result, BinaryKind::Div))
    if (std::optional<double> divisor = matchSplat(quotient.getRhs()))
      return {quotient.getLhs(), 1 / *divisor};
  return matchWithConstant(result, BinaryKind::Mul);
}

/// Allows for constants that were written with fewer digits than a float has.
bool isClose(double found, double expected) { return std::abs(found / expected - 1) < 1e-5; }

/// A product, whatever the order in which it was multiplied out.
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

  bool is(double constant, ArrayRef<Value> values) const {
    return isClose(coefficient, constant) && std::ranges::is_permutation(factors, values);
  }

  double coefficient = 1;
  SmallVector<Value> factors;
};

/// For `1 + erf(x/sqrt(2))` and its approximation by tanh, gives `x` and the kind of GELU.
std::pair<Value, UnaryKind> matchGeluGate(Value gate) {
  auto [curve, offset] = matchWithConstant(gate, BinaryKind::Add);
  if (offset != 1)
    return {};
  if (auto [x, scale] = matchScaled(matchUnary(curve, UnaryKind::Erf)); isClose(scale, M_SQRT1_2))
    return {x, UnaryKind::Gelu};
  auto [polynomial, scale] = matchScaled(matchUnary(curve, UnaryKind::Tanh));
  if (BinaryOp sum = matchBinary(polynomial, BinaryKind::Add); sum && isClose(scale, geluTanhScale))
    for (int side : {0, 1})
      if (Value x = sum->getOperand(side);
          Product(sum->getOperand(1 - side), x).is(geluTanhCubic, {x, x, x}))
        return {x, UnaryKind::GeluTanh};
  return {};
}

Value recognizeGelu(Value result, GraphBuilder &graph) {
  for (Value gate : Product(result, nullptr).factors)
    if (auto [x, kind] = matchGeluGate(gate); x && Product(result, x).is(0.5, {x, gate}))
      return graph.unary(kind, x);
  return nullptr;
}

/// For `x / broadcast(y)` and `x * broadcast(1 / y)`, gives `x` and `y`.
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

/// For `x - broadcast(reduce(x))` over the same axes as `like`, gives `x`.
Value matchShifted(Value shifted, ReduceKind kind, ReduceOp like) {
  BinaryOp difference = matchBinary(shifted, BinaryKind::Sub);
  ReduceOp reduce = difference ? matchReduce(matchBroadcast(difference.getRhs()), kind) : nullptr;
  bool matches =
      reduce && reduce.getInput() == difference.getLhs() && reduce.getAxes() == like.getAxes();
  return matches ? difference.getLhs() : nullptr;
}

/// Applies a row op to `x`, if the `axes` are its last ones.
template <typename Op, typename... Attributes>
Value buildOnRows(GraphBuilder &graph, Value x, ArrayRef<int64_t> axes,
                  const Attributes &...attributes) {
  if (!x || !isFloat(x.getType()) || axes.front() + int64_t(axes.size()) != getRank(x))
    return nullptr;
  Value rows = graph.flattenFrom(x, axes.front());
  return graph.reshape(graph.create<Op>(rows, attributes...), getShape(x));
}

Value recognizeLayerNorm(Value result, GraphBuilder &graph) {
  auto [centred, deviation] = matchRowQuotient(result);
  auto [variance, epsilon] =
      matchWithConstant(matchUnary(deviation, UnaryKind::Sqrt), BinaryKind::Add);
  ReduceOp mean = matchReduce(variance, ReduceKind::Mean);
  if (!mean || !Product(mean.getInput(), centred).is(1, {centred, centred}))
    return nullptr;
  return buildOnRows<LayerNormOp>(graph, matchShifted(centred, ReduceKind::Mean, mean),
                                  mean.getAxes(), APFloat(epsilon));
}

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
    getOperation().walk([](BinaryOp op) {
      IRRewriter rewriter(op);
      GraphBuilder graph(rewriter, op.getLoc());
      for (auto *recognize : {recognizeGelu, recognizeLayerNorm, recognizeSoftmax})
        if (Value layer = recognize(op, graph))
          return rewriter.replaceOp(op, layer);
    });
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }
};

} // namespace
} // namespace dropforge
