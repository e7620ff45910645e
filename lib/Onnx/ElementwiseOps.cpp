// Arithmetic, comparisons, activations and casts.

#include "lib/Onnx/Node.h"

namespace dropforge {
namespace {

template <UnaryKind Kind>
Outputs convertUnary(Node &node) {
  return node.graph.unary(Kind, node.getInput(0));
}

/// Also serves the ops that take any number of inputs.
template <BinaryKind Kind>
Outputs convertBinary(Node &node) {
  requireSameElementType(node.getInputs());
  SmallVector<Value> operands = node.broadcast(node.getInputs());
  Value result = operands.front();
  for (Value operand : llvm::drop_begin(operands))
    result = node.graph.binary(Kind, result, operand);
  return result;
}

template <Predicate Test, bool Swapped = false>
Outputs convertCompare(Node &node) {
  requireSameElementType(node.getInputs());
  SmallVector<Value> operands = node.broadcast(node.getInputs());
  return node.graph.compare(Test, operands[Swapped], operands[!Swapped]);
}

Outputs convertIsNaN(Node &node) {
  return node.graph.compare(Predicate::Ne, node.getInput(0), node.getInput(0));
}

Outputs convertWhere(Node &node) {
  requireSameElementType({node.getInput(1), node.getInput(2)});
  SmallVector<Value> operands = node.broadcast(node.getInputs());
  return node.graph.select(operands[0], operands[1], operands[2]);
}

Outputs convertPow(Node &node) {
  GraphBuilder &graph = node.graph;
  Type type = getElementType(node.getInput(0));
  if (!isFloat(type))
    refuse("a base of type {0} is not supported", getElementName(type));
  Type exponentType = getElementType(node.getInput(1));
  Type working = exponentType == type || exponentType.isF64() ? exponentType : widenHalf(type);
  SmallVector<Value> operands = node.broadcast(
      {graph.cast(node.getInput(0), working), graph.cast(node.getInput(1), working)});
  return graph.cast(graph.binary(BinaryKind::Pow, operands[0], operands[1]), type);
}

Outputs convertReciprocal(Node &node) {
  return node.graph.div(node.graph.splat(1, node.getInput(0)), node.getInput(0));
}

Outputs convertClip(Node &node) {
  Value result = node.getInput(0);
  for (auto [name, position, kind] :
       {std::tuple("min", 1, BinaryKind::Max), std::tuple("max", 2, BinaryKind::Min)}) {
    Value bound = node.has(name)            ? node.graph.splat(node.getFloat(name), result)
                  : node.hasInput(position) ? node.expand(node.getInput(position), getShape(result))
                                            : nullptr;
    if (bound) {
      requireSameElementType({result, bound});
      result = node.graph.binary(kind, result, bound);
    }
  }
  return result;
}

Outputs convertGelu(Node &node) {
  std::string form = node.getString("approximate");
  if (form != "none" && form != "tanh")
    refuse("'approximate' must be 'none' or 'tanh', but is {0}", quote(form));
  return node.graph.unary(form == "tanh" ? UnaryKind::GeluTanh : UnaryKind::Gelu, node.getInput(0));
}

Value buildLeakyRelu(GraphBuilder &graph, Value x, Value slope) {
  return graph.select(graph.compare(Predicate::Lt, x, graph.splat(0, x)), graph.mul(x, slope), x);
}

Outputs convertLeakyRelu(Node &node) {
  Value x = node.getInput(0);
  return buildLeakyRelu(node.graph, x, node.graph.splat(node.getFloat("alpha"), x));
}

Outputs convertPRelu(Node &node) {
  requireSameElementType(node.getInputs());
  Value x = node.getInput(0);
  return buildLeakyRelu(node.graph, x, node.expand(node.getInput(1), getShape(x)));
}

Value buildHardSigmoid(GraphBuilder &graph, Value x, double alpha, double beta) {
  Value line = graph.add(graph.mul(x, graph.splat(alpha, x)), graph.splat(beta, x));
  return graph.binary(BinaryKind::Min, graph.unary(UnaryKind::Relu, line), graph.splat(1, x));
}

Outputs convertHardSigmoid(Node &node) {
  return buildHardSigmoid(node.graph, node.getInput(0), node.getFloat("alpha"),
                          node.getFloat("beta"));
}

Outputs convertHardSwish(Node &node) {
  Value x = node.getInput(0);
  return node.graph.mul(x, buildHardSigmoid(node.graph, x, 1.0 / 6, 0.5));
}

Outputs convertCast(Node &node) {
  Type type = convertElementType(node.graph.builder.getContext(), node.getInt("to"));
  return node.graph.cast(node.getInput(0), type);
}

Outputs convertCastLike(Node &node) {
  return node.graph.cast(node.getInput(0), getElementType(node.getInput(1)));
}

Outputs convertIdentity(Node &node) { return node.getInput(0); }

} // namespace

void addElementwiseConverters(ConverterTable &table) {
  table.insert({
      {"Abs", convertUnary<UnaryKind::Abs>},
      {"Add", convertBinary<BinaryKind::Add>},
      {"And", convertBinary<BinaryKind::And>},
      {"Cast", convertCast},
      {"CastLike", convertCastLike},
      {"Ceil", convertUnary<UnaryKind::Ceil>},
      {"Clip", convertClip},
      {"Cos", convertUnary<UnaryKind::Cos>},
      {"Div", convertBinary<BinaryKind::Div>},
      {"Equal", convertCompare<Predicate::Eq>},
      {"Erf", convertUnary<UnaryKind::Erf>},
      {"Exp", convertUnary<UnaryKind::Exp>},
      {"Floor", convertUnary<UnaryKind::Floor>},
      {"Gelu", convertGelu},
      {"Greater", convertCompare<Predicate::Lt, /*Swapped=*/true>},
      {"GreaterOrEqual", convertCompare<Predicate::Le, /*Swapped=*/true>},
      {"HardSigmoid", convertHardSigmoid},
      {"HardSwish", convertHardSwish},
      {"Identity", convertIdentity},
      {"IsNaN", convertIsNaN},
      {"LeakyRelu", convertLeakyRelu},
      {"Less", convertCompare<Predicate::Lt>},
      {"LessOrEqual", convertCompare<Predicate::Le>},
      {"Log", convertUnary<UnaryKind::Log>},
      {"Max", convertBinary<BinaryKind::Max>},
      {"Min", convertBinary<BinaryKind::Min>},
      {"Mul", convertBinary<BinaryKind::Mul>},
      {"Neg", convertUnary<UnaryKind::Neg>},
      {"Not", convertUnary<UnaryKind::Not>},
      {"Or", convertBinary<BinaryKind::Or>},
      {"PRelu", convertPRelu},
      {"Pow", convertPow},
      {"Reciprocal", convertReciprocal},
      {"Relu", convertUnary<UnaryKind::Relu>},
      {"Sigmoid", convertUnary<UnaryKind::Sigmoid>},
      {"Sin", convertUnary<UnaryKind::Sin>},
      {"Sqrt", convertUnary<UnaryKind::Sqrt>},
      {"Sub", convertBinary<BinaryKind::Sub>},
      {"Sum", convertBinary<BinaryKind::Add>},
      {"Tanh", convertUnary<UnaryKind::Tanh>},
      {"Where", convertWhere},
      {"Xor", convertBinary<BinaryKind::Xor>},
  });
}

} // namespace dropforge
