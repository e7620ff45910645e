// Converters for RNN, GRU and LSTM.
//
// A layer of the standard form becomes one `df.recurrent`, which a later pass hands to a library or
// expands. A layer that uses one of ONNX's variants, such as peepholes or other activations, is
// expanded to a `df.scan` here, by the same builder.

#include "lib/Onnx/Ops/Recurrent.h"

#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Recurrent.h"
#include "lib/Onnx/Ops/Activations.h"
#include "lib/Onnx/Ops/Converters.h"

namespace dropforge {
namespace {

/// The positions of the inputs, which the three ops share. An LSTM's cell state follows its first
/// state.
enum Input : uint8_t {
  Sequence,
  Weights,
  Recurrence,
  Biases,
  SequenceLengths,
  FirstState,
  Peepholes = 7
};

/// Reads the attribute `activations`, which must have at least `count` names. An activation that
/// has parameters takes the next unused elements of `activation_alpha` and `activation_beta`.
SmallVector<RecurrentLayer::Activation> readActivations(Node &node, size_t count) {
  GraphBuilder &graph = node.graph;
  SmallVector<std::string> names = node.getStrings("activations");
  if (names.size() < count)
    refuse(DiagnosticCode::UnsupportedAttribute, "'activations' must have {0} names, but has {1}",
           count, names.size());
  auto makeReader = [&](StringRef name) {
    return [values = node.hasAttribute(name) ? node.getFloats(name) : SmallVector<float>(),
            next = size_t(0)](double absent) mutable {
      return next < values.size() ? values[next++] : absent;
    };
  };
  auto takeAlpha = makeReader("activation_alpha"), takeBeta = makeReader("activation_beta");
  return llvm::map_to_vector(names, [&](StringRef spelling) -> RecurrentLayer::Activation {
    std::string name = spelling.lower();
    if (llvm::is_contained({"relu", "sigmoid", "softplus", "tanh"}, name))
      return [&graph, name](Value x) { return graph.unary(*symbolizeUnaryKind(name), x); };
    if (name == "softsign")
      return [&](Value x) { return buildSoftsign(graph, x); };
    if (name == "elu")
      return [&, alpha = takeAlpha(1)](Value x) { return buildElu(graph, x, alpha); };
    if (name == "thresholdedrelu")
      return [&, alpha = takeAlpha(1)](Value x) { return buildThresholdedRelu(graph, x, alpha); };
    if (name == "leakyrelu")
      return [&, alpha = takeAlpha(0.01)](Value x) {
        return buildLeakyRelu(graph, x, graph.splat(alpha, x));
      };
    if (name == "hardsigmoid")
      return [&, alpha = takeAlpha(0.2), beta = takeBeta(0.5)](Value x) {
        return buildHardSigmoid(graph, x, alpha, beta);
      };
    if (name == "affine")
      return [&, alpha = takeAlpha(1), beta = takeBeta(0)](Value x) {
        return graph.add(graph.mul(x, alpha), beta);
      };
    if (name == "scaledtanh")
      return [&, alpha = takeAlpha(1), beta = takeBeta(1)](Value x) {
        return buildScaled(graph, UnaryKind::Tanh, x, alpha, beta);
      };
    refuse(DiagnosticCode::UnsupportedAttribute, "the activation {0} is not one that ONNX defines",
           quote(spelling));
  });
}

/// Whether the node names no activations, or only the cell's standard ones.
bool hasStandardActivations(Node &node, Cell cell, int64_t directions) {
  if (!node.hasAttribute("activations"))
    return true;
  SmallVector<std::string> names = node.getStrings("activations");
  SmallVector<UnaryKind> standard = getStandardActivations(cell);
  size_t count = directions * standard.size();
  return names.size() >= count && llvm::all_of(llvm::seq(count), [&](size_t at) {
           return stringifyUnaryKind(standard[at % standard.size()]).equals_insensitive(names[at]);
         });
}

/// Returns `[steps, batch, 1]`: whether each example's sequence, whose length the input
/// `sequence_lens` gives, has that step.
Value readActiveSteps(Node &node, const Dim &steps, const Dim &batch) {
  GraphBuilder &graph = node.graph;
  Type i64 = graph.builder.getI64Type();
  Value lengths = graph.cast(
      node.requireShape(node.getInput(SequenceLengths), batch, "each example must have one length"),
      i64);
  Value fits = graph.binary(
      BinaryKind::And, graph.compare(Predicate::Le, graph.splat(0, lengths), lengths),
      graph.compare(Predicate::Le, lengths, graph.broadcast(graph.size(steps, i64), batch)));
  lengths = graph.create<CheckOp>(
      lengths, fits, "a sequence's length must be in [0, " + steps.str() + "], but is {}");
  Shape shape = {steps, batch, 1};
  return graph.compare(Predicate::Lt, graph.iota(shape, 0),
                       graph.broadcast(graph.unsqueeze(lengths, 1), shape));
}

/// Requires `value`, which stands for the input at `position`, to have `shape` and the layer's
/// type.
Value matchLayer(Node &node, Value value, size_t position, ArrayRef<Dim> shape) {
  requireSameElementType({node.getInput(Sequence), value});
  return node.requireShape(value, shape,
                           quote(node.getInputName(position)) + " must match the layer's sizes");
}

/// Reads the input at `position`, which must have `shape`. An omitted input is all zeros.
Value readOrZeros(Node &node, size_t position, ArrayRef<Dim> shape) {
  if (!node.hasInput(position))
    return node.graph.filled(0, shape, getElementType(node.getInput(Sequence)));
  return matchLayer(node, node.getInput(position), position, shape);
}

/// Builds a `df.recurrent`, and returns its results in the layouts that `buildRecurrentScan` has.
SmallVector<Value> buildRecurrentOp(GraphBuilder &graph, const RecurrentLayer &layer) {
  Shape input = getShape(layer.input), state = getShape(layer.initial.front());
  Dim steps = input[0], batch = input[1], directions = state[0], hidden = state[2];
  Type output = getTensorType({steps, batch, directions * hidden}, getElementType(layer.input));
  SmallVector<Value> results =
      RecurrentOp::create(graph.builder, graph.location, output,
                          ValueRange(layer.initial).getTypes(), layer.cell, layer.input,
                          layer.weights, layer.recurrence, layer.biases, layer.initial)
          .getResults();
  results.front() =
      graph.moveAxis(graph.reshape(results.front(), {steps, batch, directions, hidden}), 1, 2);
  return results;
}

template <Cell Kind>
Outputs convertRecurrent(Node &node) {
  RecurrentLayer layer =
      readRecurrentLayer(node, Kind, node.getInput(Weights), node.getInputOfRank(Recurrence, 3));
  return finishRecurrentLayer(node, layer.isStandard() ? buildRecurrentOp(node.graph, layer)
                                                       : buildRecurrentScan(node.graph, layer));
}

} // namespace

RecurrentLayer readRecurrentLayer(Node &node, Cell cell, Value weights, Value recurrence) {
  GraphBuilder &graph = node.graph;
  std::string direction = node.getChoice("direction", {"forward", "reverse", "bidirectional"});
  int64_t directions = direction == "bidirectional" ? 2 : 1;
  bool isBatchFirst = node.getFlag("layout");
  Value input = node.getFloatInput(Sequence, 3);
  if (getRank(input) != 3)
    refuse("the input must have 3 axes, but has shape {0}", toString(getShape(input)));
  if (isBatchFirst)
    input = graph.moveAxis(input, 1, 0);
  // A layer needs a step, so an empty sequence gets one, which `finishRecurrentLayer` discards.
  if (Dim length = getShape(input)[0];
      !node.facts.assumeLessOrEqual(1, length, "the sequence must not be empty"))
    input = graph.pad(input, Shape(3), {max(length, 1) - length, 0, 0});
  Shape shape = getShape(input);
  const Dim &steps = shape[0], &batch = shape[1], &features = shape[2];
  Dim hidden = getShape(recurrence).back();
  if (node.hasAttribute("hidden_size"))
    node.facts.requireEqual(hidden, node.getInt("hidden_size"),
                            "the weights must match 'hidden_size'");

  RecurrentLayer layer = {cell, input, nullptr, nullptr, nullptr, {}};
  if (node.hasInput(SequenceLengths))
    layer.activeSteps = readActiveSteps(node, steps, batch);
  Dim width = getGateCount(cell) * hidden;
  layer.weights = matchLayer(node, weights, Weights, {directions, width, features});
  layer.recurrence = matchLayer(node, recurrence, Recurrence, {directions, width, hidden});
  layer.biases = readOrZeros(node, Biases, {directions, 2 * width});
  if (node.hasInput(Peepholes))
    layer.peepholes = readOrZeros(node, Peepholes, {directions, 3 * hidden});
  for (int64_t position : llvm::seq<int64_t>(FirstState, FirstState + getStateCount(cell)))
    layer.initial.push_back(
        isBatchFirst && node.hasInput(position)
            ? graph.moveAxis(readOrZeros(node, position, {batch, directions, hidden}), 1, 0)
            : readOrZeros(node, position, {directions, batch, hidden}));

  layer.reverse = direction == "reverse";
  if (!hasStandardActivations(node, cell, directions))
    layer.activations = readActivations(node, directions * getStandardActivations(cell).size());
  if (node.hasAttribute("clip"))
    layer.clip = node.getFloat("clip");
  layer.resetsBeforeMatMul = cell == Cell::Gru && !node.getFlag("linear_before_reset");
  layer.couplesInputAndForget = node.getFlag("input_forget");
  return layer;
}

Outputs finishRecurrentLayer(Node &node, SmallVector<Value> results) {
  GraphBuilder &graph = node.graph;
  bool isBatchFirst = node.getFlag("layout");
  Dim steps = getShape(node.getInput(Sequence))[isBatchFirst];
  Value lengths;
  if (node.hasInput(SequenceLengths) &&
      (node.hasInput(FirstState) || node.hasInput(FirstState + 1)))
    lengths = graph.unsqueeze(
        graph.rebind(node.getInput(SequenceLengths), getShape(results.back())[1]), 1);
  if (steps != getShape(results.front())[0]) {
    results.front() = graph.narrow(results.front(), 0, 0, steps);
    if (!lengths)
      lengths = graph.size(steps, graph.builder.getI64Type());
  }
  // As in ONNX Runtime, a sequence with no step ends in states of zeros, and not in its first ones.
  if (lengths)
    for (Value &state : llvm::drop_begin(results))
      state = graph.keepWhere(
          graph.broadcast(graph.compare(Predicate::Ne, lengths, 0), getShape(state)), state);
  if (isBatchFirst)
    for (Value &result : results)
      result = graph.moveAxis(result, getRank(result) - 2, 0);
  return Outputs(results.begin(), results.end());
}

void registerRecurrentOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"GRU", convertRecurrent<Cell::Gru>},
      {"LSTM", convertRecurrent<Cell::Lstm>},
      {"RNN", convertRecurrent<Cell::Tanh>},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
