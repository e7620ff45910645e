// Converters for elementwise arithmetic, logic and comparisons.

#include "dropforge/IR/Evaluate.h"
#include "lib/Onnx/Ops/Converters.h"

namespace dropforge {
namespace {

template <UnaryKind Kind>
Outputs convertUnary(Node &node) {
  return node.graph.unary(Kind, node.getInput(0));
}

/// Broadcasts `inputs` to one shape. Before opset 7, the attribute `axis` names the axis of the
/// first input with which the second's first axis aligns.
SmallVector<Value> broadcastInputs(Node &node, SmallVector<Value> inputs) {
  if (node.hasAttribute("axis") && node.getFlag("broadcast") && getElementCount(inputs[1]) != 1) {
    int64_t rank = getRank(inputs[0]) - node.getAxis(getRank(inputs[0]));
    while (getRank(inputs[1]) < rank)
      inputs[1] = node.graph.unsqueeze(inputs[1], getRank(inputs[1]));
  }
  return node.broadcastTogether(inputs);
}

SmallVector<Value> readOperands(Node &node) {
  requireSameElementType(node.getInputs());
  return broadcastInputs(node, node.getInputs());
}

/// Converts a binary op, or a variadic one such as Sum, which is folded from the left.
template <BinaryKind Kind>
Outputs convertBinary(Node &node) {
  SmallVector<Value> operands = readOperands(node);
  Value result = operands.front();
  for (Value operand : llvm::drop_begin(operands))
    result = node.graph.binary(Kind, result, operand);
  return result;
}

template <Predicate Test, bool Swapped = false>
Outputs convertCompare(Node &node) {
  SmallVector<Value> operands = readOperands(node);
  return node.graph.compare(Test, operands[Swapped], operands[!Swapped]);
}

Outputs convertIsNaN(Node &node) {
  return node.graph.compare(Predicate::Ne, node.getInput(0), node.getInput(0));
}

Outputs convertIsInf(Node &node) {
  GraphBuilder &graph = node.graph;
  Value x = node.getFloatInput(0);
  x = graph.cast(x, isNarrow(x.getType()) ? graph.builder.getF32Type() : getElementType(x));
  // Nothing is below minus infinity, so the result starts as all false.
  Value result = graph.compare(Predicate::Lt, x, -HUGE_VAL);
  for (auto [name, infinity] :
       {std::pair("detect_negative", -HUGE_VAL), std::pair("detect_positive", HUGE_VAL)})
    if (node.getInt(name))
      result = graph.binary(BinaryKind::Or, result, graph.compare(Predicate::Eq, x, infinity));
  return result;
}

Outputs convertMean(Node &node) {
  Value sum = convertBinary<BinaryKind::Add>(node)[0].tensor;
  return node.graph.div(sum, node.graph.splat(double(node.getInputs().size()), sum));
}

Outputs convertMod(Node &node) {
  GraphBuilder &graph = node.graph;
  SmallVector<Value> operands = readOperands(node);
  Value x = operands[0], y = operands[1];
  Value rest = graph.remainder(x, y);
  if (node.getInt("fmod") || isUnsigned(x.getType()))
    return rest;
  // Without `fmod`, the result has the divisor's sign, as in Python, while `rest` has the
  // dividend's.
  Value signs = graph.mul(graph.unary(UnaryKind::Sign, rest), graph.unary(UnaryKind::Sign, y));
  return graph.select(graph.compare(Predicate::Lt, signs, 0), graph.add(rest, y), rest);
}

Outputs convertWhere(Node &node) {
  requireSameElementType({node.getInput(1), node.getInput(2)});
  SmallVector<Value> operands = node.broadcastTogether(node.getInputs());
  return node.graph.select(operands[0], operands[1], operands[2]);
}

/// Raises an integer `base` to a float `exponent`. Where the exponent is whole and the result fits,
/// the power is computed in integers, since float64 would round an int64.
Value raiseToFloat(GraphBuilder &graph, Value base, Value exponent) {
  Type type = getElementType(base), f64 = graph.builder.getF64Type();
  exponent = graph.cast(exponent, f64);
  Value estimate = graph.binary(BinaryKind::Pow, graph.cast(base, f64), exponent);
  Value whole = graph.cast(exponent, type);
  double limit = std::ldexp(1.0, int(type.getIntOrFloatBitWidth()) - 1);
  Value fits =
      graph.binary(BinaryKind::Or, graph.compare(Predicate::Eq, exponent, 1),
                   graph.compare(Predicate::Lt, graph.unary(UnaryKind::Abs, estimate), limit));
  return graph.select(
      graph.both(fits, graph.compare(Predicate::Eq, graph.cast(whole, f64), exponent)),
      graph.binary(BinaryKind::Pow, base, whole), graph.cast(estimate, type));
}

/// Returns the element type in which Pow computes, given that its operands' types may differ.
Type choosePowerType(GraphBuilder &graph, Type base, Value exponent) {
  Type type = getElementType(exponent);
  if (type == base)
    return base;
  if (!isFloat(base))
    return graph.builder.getI64Type();
  // A float32 would make an odd exponent above 2^24 even, which loses the result's sign.
  bool mayRound = isInteger(type) && getElementBytes(type) >= 4 &&
                  std::abs(matchSplat(exponent).value_or(HUGE_VAL)) > 0x1p24;
  return type.isF64() || mayRound ? graph.builder.getF64Type() : widenHalf(base);
}

Outputs convertPow(Node &node) {
  GraphBuilder &graph = node.graph;
  Value base = node.getInput(0), exponent = node.getInput(1);
  Type type = getElementType(base);
  if (!isFloat(type) && isFloat(exponent.getType())) {
    SmallVector<Value> operands = broadcastInputs(node, {base, exponent});
    return raiseToFloat(graph, operands[0], operands[1]);
  }
  Type working = choosePowerType(graph, type, exponent);
  SmallVector<Value> operands =
      broadcastInputs(node, {graph.cast(base, working), graph.cast(exponent, working)});
  Value power = graph.binary(BinaryKind::Pow, operands[0], operands[1]);
  return graph.castBack(working.isF64() ? graph.cast(power, widenHalf(type)) : power, type);
}

Outputs convertReciprocal(Node &node) { return node.graph.reciprocal(node.getInput(0)); }

Outputs convertClip(Node &node) {
  node.declareSettings(1);
  Value result = node.getInput(0);
  for (auto [name, position, kind] :
       {std::tuple("min", 1, BinaryKind::Max), std::tuple("max", 2, BinaryKind::Min)}) {
    Value bound = node.hasAttribute(name) ? node.graph.splat(node.getFloat(name), result)
                  : node.hasInput(position)
                      ? node.broadcastTo(node.getInput(position), getShape(result))
                      : nullptr;
    if (bound) {
      requireSameElementType({result, bound});
      result = node.graph.binary(kind, result, bound);
    }
  }
  return result;
}

Outputs convertBitShift(Node &node) {
  return node.getChoice("direction", {"LEFT", "RIGHT"}) == "LEFT"
             ? convertBinary<BinaryKind::ShiftLeft>(node)
             : convertBinary<BinaryKind::ShiftRight>(node);
}

Outputs convertIdentity(Node &node) { return node.getInputValues().front(); }

} // namespace

void registerElementwiseOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"Abs", convertUnary<UnaryKind::Abs>},
      {"Acos", convertUnary<UnaryKind::Acos>},
      {"Acosh", convertUnary<UnaryKind::Acosh>},
      {"Add", convertBinary<BinaryKind::Add>},
      {"And", convertBinary<BinaryKind::And>},
      {"Asin", convertUnary<UnaryKind::Asin>},
      {"Asinh", convertUnary<UnaryKind::Asinh>},
      {"Atan", convertUnary<UnaryKind::Atan>},
      {"Atanh", convertUnary<UnaryKind::Atanh>},
      {"BitShift", convertBitShift},
      {"BitwiseAnd", convertBinary<BinaryKind::And>},
      {"BitwiseNot", convertUnary<UnaryKind::Not>},
      {"BitwiseOr", convertBinary<BinaryKind::Or>},
      {"BitwiseXor", convertBinary<BinaryKind::Xor>},
      {"Ceil", convertUnary<UnaryKind::Ceil>},
      {"Clip", convertClip},
      {"Cos", convertUnary<UnaryKind::Cos>},
      {"Cosh", convertUnary<UnaryKind::Cosh>},
      {"Div", convertBinary<BinaryKind::Div>},
      {"Equal", convertCompare<Predicate::Eq>},
      {"Erf", convertUnary<UnaryKind::Erf>},
      {"Exp", convertUnary<UnaryKind::Exp>},
      {"Floor", convertUnary<UnaryKind::Floor>},
      {"Greater", convertCompare<Predicate::Lt, /*Swapped=*/true>},
      {"GreaterOrEqual", convertCompare<Predicate::Le, /*Swapped=*/true>},
      {"Identity", convertIdentity},
      {"IsInf", convertIsInf},
      {"IsNaN", convertIsNaN},
      {"Less", convertCompare<Predicate::Lt>},
      {"LessOrEqual", convertCompare<Predicate::Le>},
      {"Log", convertUnary<UnaryKind::Log>},
      {"Max", convertBinary<BinaryKind::Max>},
      {"Mean", convertMean},
      {"Min", convertBinary<BinaryKind::Min>},
      {"Mod", convertMod},
      {"Mul", convertBinary<BinaryKind::Mul>},
      {"Neg", convertUnary<UnaryKind::Neg>},
      {"Not", convertUnary<UnaryKind::Not>},
      {"Or", convertBinary<BinaryKind::Or>},
      {"Pow", convertPow},
      {"Reciprocal", convertReciprocal},
      {"Relu", convertUnary<UnaryKind::Relu>},
      {"Round", convertUnary<UnaryKind::Round>},
      {"Sigmoid", convertUnary<UnaryKind::Sigmoid>},
      {"Sign", convertUnary<UnaryKind::Sign>},
      {"Sin", convertUnary<UnaryKind::Sin>},
      {"Sinh", convertUnary<UnaryKind::Sinh>},
      {"Softplus", convertUnary<UnaryKind::Softplus>},
      {"Sqrt", convertUnary<UnaryKind::Sqrt>},
      {"Sub", convertBinary<BinaryKind::Sub>},
      {"Sum", convertBinary<BinaryKind::Add>},
      {"Tan", convertUnary<UnaryKind::Tan>},
      {"Tanh", convertUnary<UnaryKind::Tanh>},
      {"Where", convertWhere},
      {"Xor", convertBinary<BinaryKind::Xor>},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
