// The gradient rules of elementwise ops. Where a function has no derivative, as ReLU has none at 0,
// the rule picks the value that PyTorch does.

#include "dropforge/IR/Diagnostics.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Random.h"
#include "passes/Training/Gradients/Backpropagation.h"

#include <numbers>

namespace dropforge {
namespace {

/// The derivative of GELU: `cdf(x) + x * pdf(x)`, for the standard normal distribution.
Value buildGeluDerivative(GraphBuilder &graph, Value x) {
  Value curve = graph.unary(UnaryKind::Erf, graph.mul(x, 1 / std::numbers::sqrt2));
  Value cdf = graph.add(graph.mul(curve, 0.5), 0.5);
  Value gaussian = graph.unary(UnaryKind::Exp, graph.mul(graph.square(x), -0.5));
  return graph.add(
      graph.mul(graph.mul(gaussian, x), std::numbers::inv_sqrtpi / std::numbers::sqrt2), cdf);
}

/// The derivative of `x/2 * (1 + t)`, where `t = tanh(u)`, is `(1 + t + (1 - t^2) * x * u') / 2`.
/// `x * u'` is the same polynomial as `u`, with three times its cubic coefficient.
Value buildGeluTanhDerivative(GraphBuilder &graph, Value x) {
  Value square = graph.square(x);
  auto scale = [&](double cubic) {
    return graph.mul(graph.add(graph.mul(square, geluTanhScale * cubic), geluTanhScale), x);
  };
  Value curve = graph.unary(UnaryKind::Tanh, scale(geluTanhCubic)), gate = graph.add(curve, 1);
  Value tanhDerivative = graph.complement(graph.square(curve));
  return graph.mul(graph.add(gate, graph.mul(tanhDerivative, scale(3 * geluTanhCubic))), 0.5);
}

/// Builds `dx` for `y = kind(x)`. Returns null for a step function, which passes no gradient on.
Value differentiate(GraphBuilder &graph, UnaryKind kind, Value x, Value y, Value dy) {
  using enum UnaryKind;
  auto divideByRoot = [&](Value square) { return graph.div(dy, graph.unary(Sqrt, square)); };
  switch (kind) {
  case Not:
  case Floor:
  case Ceil:
  case Round:
  case Sign:
    return nullptr;
  case Neg:
    return graph.neg(dy);
  case Abs:
    return graph.mul(dy, graph.unary(Sign, x));
  case Relu: // Testing `y` lets `x` die: the next layer's gradient keeps `y` alive anyway.
    return graph.keepWhere(graph.compare(Predicate::Ne, y, 0), dy);
  case Sqrt:
    return graph.div(graph.mul(dy, 0.5), y);
  case Exp:
    return graph.mul(dy, y);
  case Log:
    return graph.div(dy, x);
  case Tanh:
    return graph.mul(dy, graph.complement(graph.square(y)));
  case Sigmoid:
    return graph.mul(dy, graph.mul(y, graph.complement(y)));
  case Softplus:
    return graph.mul(dy, graph.unary(Sigmoid, x));
  case Erf:
    return graph.mul(
        dy, graph.mul(graph.unary(Exp, graph.neg(graph.square(x))), 2 * std::numbers::inv_sqrtpi));
  case Gelu:
    return graph.mul(dy, buildGeluDerivative(graph, x));
  case GeluTanh:
    return graph.mul(dy, buildGeluTanhDerivative(graph, x));
  case Sin:
    return graph.mul(dy, graph.unary(Cos, x));
  case Cos:
    return graph.neg(graph.mul(dy, graph.unary(Sin, x)));
  case Tan:
    return graph.mul(dy, graph.add(graph.square(y), 1));
  case Asin:
    return divideByRoot(graph.complement(graph.square(x)));
  case Acos:
    return graph.neg(divideByRoot(graph.complement(graph.square(x))));
  case Atan:
    return graph.div(dy, graph.add(graph.square(x), 1));
  case Sinh:
    return graph.mul(dy, graph.unary(Cosh, x));
  case Cosh:
    return graph.mul(dy, graph.unary(Sinh, x));
  case Asinh:
    return divideByRoot(graph.add(graph.square(x), 1));
  case Acosh:
    return divideByRoot(graph.add(graph.square(x), -1));
  case Atanh:
    return graph.div(dy, graph.complement(graph.square(x)));
  }
  llvm_unreachable("unknown unary kind");
}

void propagateUnary(UnaryOp op, Value dy, Backpropagation &backward) {
  if (Value dx = differentiate(backward.graph, op.getKind(), op.getInput(), op, dy))
    backward.add(op.getInput(), dx);
}

/// The rule of `min` and `max`. If two active operands tie, each gets half of the gradient. An
/// operand that ties with an inactive bound, as in a clamp, gets all of it.
void propagateMinMax(BinaryOp op, Value dz, Backpropagation &backward) {
  GraphBuilder &graph = backward.graph;
  Value x = op.getLhs(), y = op.getRhs();
  if (backward.needs(x) && backward.needs(y))
    dz = graph.select(graph.compare(Predicate::Eq, x, y), graph.mul(dz, 0.5), dz);
  for (auto [own, other] : {std::pair(x, y), std::pair(y, x)})
    if (backward.needs(own)) {
      Value wins = op.getKind() == BinaryKind::Min ? graph.compare(Predicate::Le, own, other)
                                                   : graph.compare(Predicate::Le, other, own);
      backward.add(own, graph.keepWhere(wins, dz));
    }
}

void propagateBinary(BinaryOp op, Value dz, Backpropagation &backward) {
  GraphBuilder &graph = backward.graph;
  Value x = op.getLhs(), y = op.getRhs(), z = op.getResult();
  auto unlessZero = [&](Value tested, Value gradient) {
    return graph.keepWhere(graph.compare(Predicate::Ne, tested, 0), gradient);
  };
  switch (op.getKind()) {
  case BinaryKind::Add:
    backward.send(x, [&] { return dz; });
    return backward.send(y, [&] { return dz; });
  case BinaryKind::Sub:
    backward.send(x, [&] { return dz; });
    return backward.send(y, [&] { return graph.neg(dz); });
  case BinaryKind::Mul:
    backward.send(x, [&] { return graph.mul(dz, y); });
    return backward.send(y, [&] { return graph.mul(dz, x); });
  case BinaryKind::Div:
    backward.send(x, [&] { return graph.div(dz, y); });
    return backward.send(y, [&] { return graph.neg(graph.mul(graph.div(dz, y), z)); });
  case BinaryKind::Rem:
    backward.send(x, [&] { return dz; });
    return backward.send(y, [&] { return graph.mul(dz, graph.div(graph.sub(z, x), y)); });
  case BinaryKind::Pow: // At `y = 0` and `x = 0`, the formulas would multiply 0 by an infinity.
    backward.send(x, [&] {
      Value slope = graph.mul(graph.binary(BinaryKind::Pow, x, graph.add(y, -1)), y);
      return unlessZero(y, graph.mul(dz, slope));
    });
    return backward.send(y, [&] {
      return unlessZero(x, graph.mul(dz, graph.mul(z, graph.unary(UnaryKind::Log, x))));
    });
  case BinaryKind::Min:
  case BinaryKind::Max:
    return propagateMinMax(op, dz, backward);
  case BinaryKind::And:
  case BinaryKind::Or:
  case BinaryKind::Xor:
  case BinaryKind::ShiftLeft:
  case BinaryKind::ShiftRight:
    llvm_unreachable("only floats have a gradient");
  }
}

void propagateSelect(SelectOp op, Value dz, Backpropagation &backward) {
  GraphBuilder &graph = backward.graph;
  backward.send(op.getOnTrue(), [&] { return graph.keepWhere(op.getCondition(), dz); });
  backward.send(op.getOnFalse(),
                [&] { return graph.select(op.getCondition(), graph.splat(0, dz), dz); });
}

void propagateCast(CastOp op, Value dy, Backpropagation &backward) {
  backward.add(op.getInput(), backward.graph.castBack(dy, getElementType(op.getInput())));
}

/// Dropout is linear, so its gradient is the same op applied to `dy`. The copy has the same ratio,
/// key, site and mode, so it draws the same mask again. That is faster than reading a stored mask.
LogicalResult propagateDropout(DropoutOp op, Backpropagation &backward) {
  if (backward.needs(op.getRatio()))
    return op.emitError()
           << DiagnosticCode::NotTrainable
           << "a dropout has no gradient for its ratio, which depends on a parameter";
  auto again = cast<DropoutOp>(backward.graph.builder.clone(*op));
  again.getInputMutable().assign(backward.get(op.getOutput()));
  backward.add(op.getInput(), again.getOutput());
  return success();
}

} // namespace

static const RegisterGradient<UnaryOp, propagateUnary> unaryGradient;
static const RegisterGradient<BinaryOp, propagateBinary> binaryGradient;
static const RegisterGradient<SelectOp, propagateSelect> selectGradient;
static const RegisterGradient<CastOp, propagateCast> castGradient;
static const RegisterGradient<DropoutOp, propagateDropout> dropoutGradient;

} // namespace dropforge
