#include "dropforge/IR/RecurrentScan.h"

#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Loops.h"

namespace dropforge {
namespace {

using Values = SmallVector<Value>;

/// A cell's arithmetic. Whatever all steps share is built beforehand, outside the scan.
struct CellStep {
  /// The bias that is added to the input's matmul.
  Value bias;
  /// Builds the next states from the `states` and one step of that sum. The first state is also the
  /// step's output.
  std::function<Values(ValueRange states, Value input)> advance;
};

/// Builds the scan of one direction of a layer.
class DirectionBuilder {
public:
  DirectionBuilder(GraphBuilder &graph, const RecurrentLayer &layer, int64_t direction)
      : graph(graph), layer(layer), direction(direction),
        hidden(getShape(layer.recurrence).back()) {}

  /// Returns the output of every step, and then each last state, without an axis of directions.
  Values build() {
    int64_t gates = getGateCount(layer.cell);
    Value weights = graph.transposeMatrix(pickDirection(layer.weights));
    recurrence = graph.transposeMatrix(pickDirection(layer.recurrence));
    Value biases = pickDirection(layer.biases);
    inputBias = takeGates(biases, 0, gates);
    stateBias = takeGates(biases, gates, gates);
    CellStep step = layer.cell == Cell::Lstm  ? prepareLstm()
                    : layer.cell == Cell::Gru ? prepareGru()
                                              : prepareRnn();

    Value active = layer.activeSteps;
    Values sequences = {graph.add(multiply(layer.input, weights), step.bias)};
    if (active)
      sequences.push_back(active);
    Values initial =
        llvm::map_to_vector(layer.initial, [&](Value state) { return pickDirection(state); });
    bool reverse = layer.reverse || direction == 1;
    ScanOp scan = graph.scan(initial, sequences, reverse, [&](ValueRange states, ValueRange items) {
      Values next = step.advance(states, items[0]);
      if (active)
        for (auto [state, previous] : llvm::zip(next, states))
          state = graph.select(graph.broadcast(items[1], getShape(previous)), state, previous);
      return next;
    });

    Value outputs = scan.getResult(0);
    Values results = {active ? graph.keepWhere(graph.broadcast(active, getShape(outputs)), outputs)
                             : outputs};
    for (Value stack : scan.getResults())
      results.push_back(graph.pick(stack, 0, reverse ? 0 : getShape(stack).front() - 1));
    return results;
  }

private:
  CellStep prepareRnn() {
    return {graph.add(inputBias, stateBias), [this](ValueRange states, Value input) {
              return Values{activateGate(0, graph.add(graph.matmul(states[0], recurrence), input))};
            }};
  }

  CellStep prepareGru() {
    enum Gate : uint8_t { Update, Reset, Candidate };
    // `update * state + (1 - update) * candidate`, from both gates before their activations.
    auto blend = [this](Value state, Value update, Value candidate) {
      candidate = activateGate(1, candidate);
      return Values{
          graph.add(candidate, graph.mul(activateGate(0, update), graph.sub(state, candidate)))};
    };
    // One matmul serves all three gates. The reset gate scales the state's bias too, so that cannot
    // join the input's.
    if (!layer.resetsBeforeMatMul)
      return {inputBias, [this, blend](ValueRange states, Value input) {
                Value fromState = graph.add(graph.matmul(states[0], recurrence), stateBias);
                auto sum = [&](Gate gate) {
                  return graph.add(takeGates(fromState, gate), takeGates(input, gate));
                };
                Value reset =
                    graph.mul(activateGate(0, sum(Reset)), takeGates(fromState, Candidate));
                Value candidate = graph.add(reset, takeGates(input, Candidate));
                return blend(states[0], sum(Update), candidate);
              }};
    // The candidate's matmul reads the reset gate, so it has to be a second one.
    Value forGates = takeGates(recurrence, Update, 2);
    Value forCandidate = takeGates(recurrence, Candidate);
    return {graph.add(inputBias, stateBias),
            [this, blend, forGates, forCandidate](ValueRange states, Value input) {
              Value gates = graph.matmul(states[0], forGates);
              gates = graph.add(gates, takeGates(input, Update, 2));
              Value reset = graph.mul(activateGate(0, takeGates(gates, Reset)), states[0]);
              Value candidate = graph.matmul(reset, forCandidate);
              candidate = graph.add(candidate, takeGates(input, Candidate));
              return blend(states[0], takeGates(gates, Update), candidate);
            }};
  }

  CellStep prepareLstm() {
    enum Gate : uint8_t { Input, Output, Forget, Candidate };
    Value peepholes = layer.peepholes ? pickDirection(layer.peepholes) : nullptr;
    auto advance = [this, peepholes](ValueRange states, Value input) {
      Value gates = graph.add(multiply(states[0], recurrence), input);
      auto buildGate = [&](Gate gate, Value cell) {
        Value sum = takeGates(gates, gate);
        return activateGate(
            0, peepholes ? graph.add(sum, graph.mul(cell, takeGates(peepholes, gate))) : sum);
      };
      Value inputGate = buildGate(Input, states[1]);
      Value forgetGate =
          layer.couplesInputAndForget ? graph.complement(inputGate) : buildGate(Forget, states[1]);
      Value written = graph.mul(inputGate, activateGate(1, takeGates(gates, Candidate)));
      Value cell = graph.add(graph.mul(forgetGate, states[1]), written);
      Value outputGate = buildGate(Output, cell);
      return Values{graph.mul(outputGate, activate(2, cell)), cell};
    };
    return {graph.add(inputBias, stateBias), advance};
  }

  Value multiply(Value x, Value matrix) {
    return layer.multiply ? layer.multiply(x, direction, /*isState=*/x != layer.input)
                          : graph.matmul(x, matrix);
  }

  /// Returns this direction's part of a tensor whose first axis runs over the directions.
  Value pickDirection(Value tensor) {
    // Biases and initial states are often all zeros, which need no slice.
    if (auto filled = tensor.getDefiningOp<BroadcastOp>();
        filled && getRank(filled.getInput()) == 0)
      return graph.broadcast(filled.getInput(), ArrayRef(getShape(tensor)).drop_front());
    return graph.pick(tensor, 0, direction);
  }

  /// Returns `count` gates, from `first` on, of a tensor that has all gates on its last axis.
  Value takeGates(Value gates, int64_t first, int64_t count = 1) {
    return graph.narrow(gates, getRank(gates) - 1, first * hidden, count * hidden);
  }

  /// Applies the cell's activation number `which`.
  Value activate(size_t which, Value x) {
    SmallVector<UnaryKind> standard = getStandardActivations(layer.cell);
    return layer.activations.empty() ? graph.unary(standard[which], x)
                                     : layer.activations[direction * standard.size() + which](x);
  }

  /// Clips a gate, if the layer asks for that, and applies the activation number `which`.
  Value activateGate(size_t which, Value x) {
    if (layer.clip) {
      x = graph.max(x, graph.splat(-*layer.clip, x));
      x = graph.min(x, graph.splat(*layer.clip, x));
    }
    return activate(which, x);
  }

  GraphBuilder &graph;
  const RecurrentLayer &layer;
  int64_t direction;
  Dim hidden;
  Value recurrence; ///< `[hidden, gates*hidden]`
  Value inputBias, stateBias;
};

} // namespace

int64_t getGateCount(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }

int64_t getStateCount(Cell cell) { return cell == Cell::Lstm ? 2 : 1; }

SmallVector<UnaryKind> getStandardActivations(Cell cell) {
  if (cell == Cell::Lstm)
    return {UnaryKind::Sigmoid, UnaryKind::Tanh, UnaryKind::Tanh};
  if (cell == Cell::Gru)
    return {UnaryKind::Sigmoid, UnaryKind::Tanh};
  return {UnaryKind::Tanh};
}

SmallVector<Value> buildRecurrentScan(GraphBuilder &graph, const RecurrentLayer &layer) {
  // In each result, the axis of directions comes just before `[batch, hidden]`.
  SmallVector<Values> parts(1 + layer.initial.size());
  for (int64_t direction : llvm::seq(getShape(layer.recurrence).front().getConstantTerm())) {
    Values results = DirectionBuilder(graph, layer, direction).build();
    for (auto [part, result] : llvm::zip_equal(parts, results))
      part.push_back(graph.unsqueeze(result, getRank(result) - 2));
  }
  return llvm::map_to_vector(
      parts, [&](const Values &part) { return graph.concat(part, getRank(part.front()) - 3); });
}

} // namespace dropforge
