// RNN, GRU and LSTM. The inputs of all steps are multiplied at once, and a `df.scan` of ordinary
// ops does the rest, so every variant has its gradient. For a GPU, the plain ones stay whole.

#include "dropforge/IR/Ops/Recurrent.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Loops.h"
#include "lib/Onnx/Node.h"
#include "lib/Onnx/Ops/Activations.h"

namespace dropforge {
namespace {

using Values = SmallVector<Value>;
using Activation = std::function<Value(Value)>;

/// The `activations`, of which each takes the next of the alphas and betas that it needs.
SmallVector<Activation> readActivations(Node &node, SmallVector<std::string> names) {
  GraphBuilder &graph = node.graph;
  if (node.has("activations")) {
    SmallVector<std::string> given = node.getStrings("activations");
    if (given.size() < names.size())
      refuse("'activations' must have {0} names, but has {1}", names.size(), given.size());
    names = given;
  }
  auto makeReader = [&](StringRef name) {
    return [values = node.has(name) ? node.getFloats(name) : SmallVector<float>(),
            next = size_t(0)](double absent) mutable {
      return next < values.size() ? values[next++] : absent;
    };
  };
  auto takeAlpha = makeReader("activation_alpha"), takeBeta = makeReader("activation_beta");
  return llvm::map_to_vector(names, [&](StringRef spelling) -> Activation {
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
        return graph.mul(graph.unary(UnaryKind::Tanh, graph.mul(x, beta)), alpha);
      };
    refuse("the activation {0} is not one that ONNX defines", quote(spelling));
  });
}

/// An input that has `shape` for each direction, with the directions on `axis`. Zeros if absent.
Value readPerDirection(Node &node, size_t position, Shape shape, int64_t axis = 0) {
  GraphBuilder &graph = node.graph;
  shape.insert(shape.begin() + axis, node.getString("direction") == "bidirectional" ? 2 : 1);
  if (!node.hasInput(position))
    return graph.broadcast(graph.scalar(0, getElementType(node.getInput(0))), shape);
  requireSameElementType({node.getInput(0), node.getInput(position)});
  return node.conform(node.getInput(position), shape,
                      quote(node.getInputName(position)) + " must match the layer's sizes");
}

/// One direction of a layer. What the steps share is built before the scan, and not in it.
struct Direction {
  Node &node;
  int64_t number;
  Dim hidden;
  ArrayRef<Activation> activations;
  Value recurrence; ///< `[hidden, gates*hidden]`
  Value inputBias, recurrentBias;

  /// This direction's part of such an input.
  Value read(size_t position, const Shape &shape, int64_t axis = 0) const {
    GraphBuilder &graph = node.graph;
    if (!node.hasInput(position))
      return graph.broadcast(graph.scalar(0, getElementType(node.getInput(0))), shape);
    Value all = readPerDirection(node, position, shape, axis);
    return graph.pick(all, axis, number);
  }

  /// `count` gates of a tensor that has them on its last axis.
  Value take(Value gates, int64_t first, int64_t count = 1) const {
    return node.graph.narrow(gates, getRank(gates) - 1, first * hidden, count * hidden);
  }

  Value activate(size_t which, Value x) const {
    GraphBuilder &graph = node.graph;
    if (node.has("clip")) {
      x = graph.binary(BinaryKind::Max, x, graph.splat(-node.getFloat("clip"), x));
      x = graph.binary(BinaryKind::Min, x, graph.splat(node.getFloat("clip"), x));
    }
    return activations[which](x);
  }
};

struct Step {
  /// What is added to the product of the inputs.
  Value bias;
  /// From the states and that sum to the next states, of which the first is the output.
  std::function<Values(ValueRange states, Value input)> advance;
};

struct CellRecipe {
  int64_t gates, states;
  SmallVector<std::string> activations;
  Step (*prepare)(const Direction &);
};

Step prepareRnn(const Direction &layer) {
  GraphBuilder &graph = layer.node.graph;
  auto advance = [&](ValueRange states, Value input) {
    return Values{layer.activate(0, graph.add(graph.matmul(states[0], layer.recurrence), input))};
  };
  return {graph.add(layer.inputBias, layer.recurrentBias), advance};
}

/// The gates are update, reset and candidate.
Step prepareGru(const Direction &layer) {
  GraphBuilder &graph = layer.node.graph;
  auto blend = [&](Value state, Value update, Value candidate) {
    candidate = layer.activate(1, candidate);
    return Values{
        graph.add(candidate, graph.mul(layer.activate(0, update), graph.sub(state, candidate)))};
  };
  if (layer.node.getFlag("linear_before_reset"))
    return {layer.inputBias, [&, blend](ValueRange states, Value input) {
              Value own = graph.add(graph.matmul(states[0], layer.recurrence), layer.recurrentBias);
              auto sum = [&](int64_t gate) {
                return graph.add(layer.take(own, gate), layer.take(input, gate));
              };
              Value reset = graph.mul(layer.activate(0, sum(1)), layer.take(own, 2));
              Value candidate = graph.add(reset, layer.take(input, 2));
              return blend(states[0], sum(0), candidate);
            }};
  Value forGates = layer.take(layer.recurrence, 0, 2),
        forCandidate = layer.take(layer.recurrence, 2);
  return {graph.add(layer.inputBias, layer.recurrentBias),
          [&, blend, forGates, forCandidate](ValueRange states, Value input) {
            Value gates = graph.matmul(states[0], forGates);
            gates = graph.add(gates, layer.take(input, 0, 2));
            Value reset = graph.mul(layer.activate(0, layer.take(gates, 1)), states[0]);
            Value candidate = graph.matmul(reset, forCandidate);
            candidate = graph.add(candidate, layer.take(input, 2));
            return blend(states[0], layer.take(gates, 0), candidate);
          }};
}

Step prepareLstm(const Direction &layer) {
  enum Gate : uint8_t { Input, Output, Forget, Candidate };
  GraphBuilder &graph = layer.node.graph;
  Value peepholes = layer.node.hasInput(7) ? layer.read(7, {3 * layer.hidden}) : nullptr;
  auto advance = [&, peepholes](ValueRange states, Value input) {
    Value gates = graph.add(graph.matmul(states[0], layer.recurrence), input);
    auto open = [&](Gate gate, Value cell) {
      Value sum = layer.take(gates, gate);
      return layer.activate(
          0, peepholes ? graph.add(sum, graph.mul(cell, layer.take(peepholes, gate))) : sum);
    };
    Value written = open(Input, states[1]);
    Value kept =
        layer.node.getInt("input_forget") ? graph.complement(written) : open(Forget, states[1]);
    Value news = graph.mul(written, layer.activate(1, layer.take(gates, Candidate)));
    Value cell = graph.add(graph.mul(kept, states[1]), news), shown = open(Output, cell);
    return Values{graph.mul(shown, layer.activations[2](cell)), cell};
  };
  return {graph.add(layer.inputBias, layer.recurrentBias), advance};
}

/// `[steps, batch, 1]`: whether each example's sequence has that step. Null if all have all.
Value readActiveSteps(Node &node, const Dim &steps, const Dim &batch) {
  GraphBuilder &graph = node.graph;
  if (!node.hasInput(4))
    return nullptr;
  Type i64 = graph.builder.getI64Type();
  Value lengths =
      graph.cast(node.conform(node.getInput(4), batch, "each example must have one length"), i64);
  Value fits = graph.binary(
      BinaryKind::And, graph.compare(Predicate::Le, graph.splat(0, lengths), lengths),
      graph.compare(Predicate::Le, lengths, graph.broadcast(graph.size(steps, i64), batch)));
  lengths = graph.create<CheckOp>(
      lengths, fits, "a sequence's length must be in [0, " + steps.str() + "], but is {}");
  Shape shape = {steps, batch, 1};
  return graph.compare(Predicate::Lt, graph.iota(shape, 0),
                       graph.broadcast(graph.unsqueeze(lengths, 1), shape));
}

/// Gives the output of each step, and then each last state.
Values runDirection(Direction layer, const CellRecipe &cell, Value input, Value active,
                    bool reverse) {
  GraphBuilder &graph = layer.node.graph;
  Shape shape = getShape(input);
  Dim width = cell.gates * layer.hidden;
  Value weights = graph.transposeMatrix(layer.read(1, {width, shape[2]}));
  layer.recurrence = graph.transposeMatrix(layer.read(2, {width, layer.hidden}));
  Value biases = layer.read(3, {2 * width});
  layer.inputBias = layer.take(biases, 0, cell.gates);
  layer.recurrentBias = layer.take(biases, cell.gates, cell.gates);
  Step step = cell.prepare(layer);

  Values initial, sequences = {graph.add(graph.matmul(input, weights), step.bias)};
  for (int64_t state : llvm::seq(cell.states))
    initial.push_back(
        layer.read(5 + state, {shape[1], layer.hidden}, layer.node.getFlag("layout")));
  if (active)
    sequences.push_back(active);
  ScanOp scan = graph.scan(initial, sequences, reverse, [&](ValueRange states, ValueRange items) {
    Values next = step.advance(states, items[0]);
    if (active)
      for (auto [fresh, old] : llvm::zip(next, states))
        fresh = graph.select(graph.broadcast(items[1], getShape(old)), fresh, old);
    return next;
  });

  Value outputs = scan.getResult(0);
  Values results = {active ? graph.keepWhere(graph.broadcast(active, getShape(outputs)), outputs)
                           : outputs};
  for (Value stack : scan.getResults())
    results.push_back(graph.pick(stack, 0, reverse ? 0 : shape[0] - 1));
  return results;
}

constexpr int64_t mostCudnnSteps = 65535;

/// cuDNN's cell, if it has this layer.
std::optional<Cell> matchCudnn(Node &node, const CellRecipe &cell, ArrayRef<std::string> usual) {
  bool isLstm = cell.gates == 4, isGru = cell.gates == 3;
  if (node.has("clip") || node.hasInput(4) || node.hasInput(7) ||
      node.getString("direction") == "reverse" || getElementType(node.getInput(0)).isBF16() ||
      (isLstm && node.getInt("input_forget")) || (isGru && !node.getFlag("linear_before_reset")))
    return std::nullopt;
  SmallVector<std::string> names =
      node.has("activations") ? node.getStrings("activations") : llvm::to_vector(usual);
  names.resize(usual.size());
  if (llvm::equal(names, usual))
    return isLstm ? Cell::Lstm : isGru ? Cell::Gru : Cell::Tanh;
  // cuDNN has a ReLU cell too, but does not promise that it keeps a NaN.
  return std::nullopt;
}

Outputs keepWhole(Node &node, const CellRecipe &cell, Cell kind, Value input, const Dim &hidden) {
  GraphBuilder &graph = node.graph;
  int64_t batchFirst = node.getFlag("layout");
  Shape shape = getShape(input);
  node.facts.requireLessOrEqual(
      shape[0], mostCudnnSteps,
      "cuDNN takes no longer sequence, unless its length is fixed at compile time");
  Dim width = cell.gates * hidden;
  Value weights = readPerDirection(node, 1, {width, shape[2]}),
        recurrence = readPerDirection(node, 2, {width, hidden}),
        biases = readPerDirection(node, 3, {2 * width});
  Values initial;
  for (int64_t state : llvm::seq(cell.states))
    initial.push_back(graph.moveAxis(
        readPerDirection(node, 5 + state, {shape[1], hidden}, batchFirst), batchFirst, 0));
  Dim directions = getShape(weights).front();
  auto layer = RecurrentOp::create(
      graph.builder, graph.location,
      getTensorType({shape[0], shape[1], directions * hidden}, getElementType(input)),
      ValueRange(initial).getTypes(), kind, input, weights, recurrence, biases, initial);
  Value output = graph.reshape(layer.getOutput(), {shape[0], shape[1], directions, hidden});
  Outputs outputs = {graph.moveAxis(output, 1, batchFirst ? 0 : 2)};
  for (Value last : layer.getLast())
    outputs.push_back(graph.moveAxis(last, 0, batchFirst));
  return outputs;
}

Outputs convertRecurrent(Node &node, const CellRecipe &cell) {
  GraphBuilder &graph = node.graph;
  std::string direction = node.getChoice("direction", {"forward", "reverse", "bidirectional"});
  int64_t directions = direction == "bidirectional" ? 2 : 1, batchFirst = node.getFlag("layout");
  Value input = node.getFloatInput(0, 3);
  if (getRank(input) != 3)
    refuse("the input must have 3 axes, but has shape {0}", toString(getShape(input)));
  input = graph.moveAxis(input, batchFirst, 0);
  Shape shape = getShape(input);
  node.facts.requireLessOrEqual(1, shape[0], "the sequence must not be empty");
  Dim hidden = getShape(node.getInputOfRank(2, 3)).back();
  if (node.has("hidden_size"))
    node.facts.requireEqual(hidden, node.getInt("hidden_size"),
                            "the weights must match 'hidden_size'");

  SmallVector<std::string> names = cell.activations;
  if (directions == 2)
    names.append(cell.activations);
  SmallVector<Activation> activations = readActivations(node, names);
  if (node.state.options.target == TargetOption::Cuda && !node.state.isInLoopOrBranch() &&
      !isKnownLess(mostCudnnSteps, shape[0]) && shape[2] != 0 && hidden != 0)
    if (std::optional<Cell> kind = matchCudnn(node, cell, names))
      return keepWhole(node, cell, *kind, input, hidden);

  Value active = readActiveSteps(node, shape[0], shape[1]);
  SmallVector<Values> parts(1 + cell.states);
  for (int64_t number : llvm::seq(directions)) {
    Direction layer = {
        node, number, hidden, ArrayRef(activations).drop_front(number * cell.activations.size()),
        {},   {},     {}};
    Values results =
        runDirection(layer, cell, input, active, direction == "reverse" || number == 1);
    for (auto [part, result] : llvm::zip(parts, results))
      part.push_back(graph.unsqueeze(result, getRank(result) - 2));
  }
  Outputs outputs;
  for (const Values &part : parts) {
    int64_t batchAxis = getRank(part[0]) - 2;
    outputs.push_back(
        graph.moveAxis(graph.concat(part, batchAxis - 1), batchAxis, batchFirst ? 0 : batchAxis));
  }
  return outputs;
}

Outputs convertRNN(Node &node) { return convertRecurrent(node, {1, 1, {"Tanh"}, prepareRnn}); }

Outputs convertGRU(Node &node) {
  return convertRecurrent(node, {3, 1, {"Sigmoid", "Tanh"}, prepareGru});
}

Outputs convertLSTM(Node &node) {
  return convertRecurrent(node, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, prepareLstm});
}

} // namespace

void addRecurrentConverters(ConverterTable &table) {
  table.insert({
      {"GRU", convertGRU},
      {"LSTM", convertLSTM},
      {"RNN", convertRNN},
  });
}

} // namespace dropforge
