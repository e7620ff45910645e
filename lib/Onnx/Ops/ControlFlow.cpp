// If, Loop and Scan. What can be decided at import is, and leaves no loop behind.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Loops.h"
#include "lib/Onnx/File/ModelFile.h"
#include "lib/Onnx/Ops/Shared/LoopBuilder.h"
#include "lib/Onnx/Ops/Shared/StackedSequence.h"
#include "lib/Onnx/Shapes/ShapeArithmetic.h"
#include "llvm/Support/SaveAndRestore.h"

namespace dropforge {
namespace {

int countNestedLoops(const onnx::GraphProto &graph) {
  int depth = 0;
  for (const onnx::NodeProto &node : graph.node())
    for (const onnx::GraphProto *subgraph : getSubgraphs(node))
      depth = std::max(depth, (node.op_type() == "Loop") + countNestedLoops(*subgraph));
  return depth;
}

Outputs importBody(Node &node, StringRef name, ArrayRef<OnnxValue> inputs, size_t outputCount) {
  Outputs outputs = node.state.importer.importSubgraph(node.getGraph(name), inputs);
  if (outputs.size() != outputCount)
    refuse("its '{0}' must have {1} outputs, but has {2}", name, outputCount, outputs.size());
  return outputs;
}

/// Imports one step of a loop, whose random ops then draw anew in each.
Outputs importStep(Node &node, const Dim &step, ArrayRef<OnnxValue> inputs, size_t outputCount) {
  llvm::SaveAndRestore turns(node.state.turns);
  node.state.turns.push_back(step);
  return importBody(node, "body", inputs, outputCount);
}

Value toCondition(Node &node, const OnnxValue &datum) {
  if (datum.kind != OnnxValue::Tensor || !isBool(datum.tensor.getType()))
    refuse("a condition must be a boolean, but is {0}", datum.kind == OnnxValue::Tensor
                                                            ? getElementName(datum.tensor.getType())
                                                            : datum.describe());
  return node.asScalar(datum.tensor, "a condition");
}

/// An If is two loops of one step or none. The second passes on what the first gives, unless it
/// runs itself. So it needs no op, lowering or gradient of its own.
class Branches {
public:
  explicit Branches(Node &node) : node(node), graph(node.graph), bodies{Body(node), Body(node)} {
    for (auto [body, name, result] :
         llvm::zip(bodies, std::array{"then_branch", "else_branch"}, results))
      body.fill([&] { result = importBody(node, name, {}, node.getOutputCount()); });
  }

  /// Whether one type can stand for both branches' results. Sequences are changed to allow that.
  bool reconcile() {
    for (auto [onTrue, onFalse] : llvm::zip(results[0], results[1])) {
      if (onTrue.isSequence() && onFalse.isSequence() &&
          (onTrue.kind != onFalse.kind || onTrue.items.size() != onFalse.items.size())) {
        bodies[0].fill([&] { onTrue = toStack(node, onTrue); });
        bodies[1].fill([&] { onFalse = toStack(node, onFalse); });
        bodies[0].fill([&] { fillIfEmpty(onTrue, onFalse); });
        bodies[1].fill([&] { fillIfEmpty(onFalse, onTrue); });
      }
      auto agree = [](Value x, Value y) {
        return getRank(x) == getRank(y) && getElementType(x) == getElementType(y);
      };
      if (onTrue.kind != onFalse.kind ||
          !llvm::equal(onTrue.getValues(), onFalse.getValues(), agree))
        return false;
    }
    return true;
  }

  Outputs build(Value condition) {
    std::array<SmallVector<Value>, 2> yielded;
    for (auto [body, values, result] : llvm::zip(bodies, yielded, results)) {
      body.addArgument(condition.getType(), {});
      body.fill([&] { values.push_back(graph.splat(0, condition)); });
      for (OnnxValue &datum : result)
        llvm::append_range(values, datum.getValues());
    }
    SmallVector<Value> values = {condition};
    for (auto [onTrue, onFalse] : llvm::drop_begin(llvm::zip(yielded[0], yielded[1]))) {
      Shape shape = getShape(onTrue);
      std::set<size_t> varying;
      for (auto [axis, size, other] : llvm::enumerate(shape, getShape(onFalse)))
        if (size != other) {
          varying.insert(axis);
          size = 0;
        }
      values.push_back(graph.filled(0, shape, getElementType(onTrue)));
      for (Body &body : bodies)
        body.addArgument(values.back().getType(), varying);
    }
    values = bodies[0].finish(values, yielded[0]);
    values[0] = graph.unary(UnaryKind::Not, condition);
    auto next = bodies[1].finish(values, yielded[1]).begin();
    for (OnnxValue &datum : results[1])
      for (Value &value : datum.getValues())
        value = *++next;
    return results[1];
  }

private:
  void fillIfEmpty(OnnxValue &sequence, const OnnxValue &other) {
    if (sequence.tensor)
      return;
    Shape shape = llvm::map_to_vector<4>(
        getShape(other.tensor), [](const Dim &size) { return size.isStatic() ? size : 0; });
    shape.front() = 0;
    sequence = OnnxValue::stack(graph.filled(0, shape, getElementType(other.tensor)));
  }

  Node &node;
  GraphBuilder &graph;
  std::array<Body, 2> bodies;
  std::array<Outputs, 2> results;
};

Outputs convertIf(Node &node) {
  Value condition = toCondition(node, node.getInput(0));
  if (std::optional<double> known = matchSplat(condition))
    return importBody(node, *known != 0 ? "then_branch" : "else_branch", {}, node.getOutputCount());
  if (Branches branches(node); branches.reconcile())
    return branches.build(condition);
  constexpr StringLiteral rule =
      "the branches differ in a result's type or rank, so the condition must be ";
  // Exporters write a squeeze of a symbolic axis so. As for Squeeze, that size must not be 1.
  auto comparison = getViewedValue(condition).getDefiningOp<CompareOp>();
  if (!comparison || comparison.getPredicate() != Predicate::Eq ||
      !matchDims(comparison.getLhs(), node.facts) || !matchDims(comparison.getRhs(), node.facts))
    node.refuseUnknown(condition, rule + "constant");
  node.facts.requireUnequal(traceDims(comparison.getLhs(), node.facts)[0],
                            traceDims(comparison.getRhs(), node.facts)[0], rule + "false");
  return importBody(node, "else_branch", {}, node.getOutputCount());
}

class Loop {
public:
  explicit Loop(Node &node)
      : node(node), graph(node.graph), i64(graph.builder.getI64Type()),
        limit(node.hasInput(0) ? graph.toIndices(node.getScalarInput(0)) : nullptr) {
    state.push_back(node.hasInput(1) ? toCondition(node, node.getInput(1))
                                     : graph.scalar(1, graph.builder.getI1Type()));
    llvm::append_range(state,
                       node.getData().drop_front(std::min<size_t>(node.getData().size(), 2)));
    outputCount = node.getGraph("body").output_size();
    if (outputCount < state.size())
      refuse("its 'body' must have at least {0} outputs, but has {1}", state.size(), outputCount);
    pieces.resize(outputCount - state.size());
    if (std::optional<Shape> dims = limit ? matchDims(node.getInput(0), node.facts) : std::nullopt)
      count = dims->front();
  }

  Outputs build() {
    bool hasEnded = unroll();
    if (!hasEnded || (done == 0 && !pieces.empty()))
      runTheRest();
    Outputs outputs(state.begin() + 1, state.end());
    for (ArrayRef<Value> parts : pieces) {
      // A loop of no steps knows nothing of its tensors' late sizes.
      Value rest = parts.back();
      if (done > 0 && getShape(rest).front().isDataDependent())
        outputs.push_back(joinUnrolled(parts.drop_back(), rest));
      else
        outputs.push_back(buildConcat(node, parts, 0));
    }
    return outputs;
  }

private:
  /// A few steps are cheaper in line. So are any number that work on sequences, which then keep a
  /// static length, and may hold tensors of any shapes.
  bool unroll() {
    constexpr int64_t fewSteps = 16, mostSteps = 1 << 14;
    bool hasSequences =
        llvm::any_of(state, [](const OnnxValue &own) { return own.kind != OnnxValue::Tensor; });
    std::optional<int64_t> steps = count ? count->getStatic() : std::nullopt;
    // Unrolling each level of a deep nest would multiply its nodes without end.
    bool isDeep = countNestedLoops(node.getGraph("body")) > 1;
    if (!steps || *steps > (hasSequences ? mostSteps : isDeep ? 1 : fewSteps))
      return false;
    for (; done < *steps && matchSplat(state[0].tensor) == 1; ++done) {
      Outputs next = finishStep(importBody(node, "body", getInputs(done, state), outputCount));
      state.assign(next.begin(), next.begin() + state.size());
      for (auto [parts, item] : llvm::zip(pieces, llvm::drop_begin(next, state.size()))) {
        if (item.kind != OnnxValue::Tensor)
          refuse("a scan output must be a tensor, but is {0}", item.describe());
        parts.push_back(graph.unsqueeze(item.tensor, 0));
      }
    }
    return done >= *steps || matchSplat(state[0].tensor) == 0;
  }

  void runTheRest() {
    state[0] = mayTake(done, state[0].tensor);
    llvm::SaveAndRestore inputs(node.state.unrollingInputs);
    if (limit)
      node.state.unrollingInputs.append(node.state.importer.findSources(state[0].tensor));
    Outputs last =
        buildLoop(node, state, pieces.size(), [&](const Dim &step, ArrayRef<OnnxValue> carried) {
          if (count && !hasDataDependentValue(*count))
            node.facts.noteSize(*count - done - step - 1);
          Outputs next =
              finishStep(importStep(node, step, getInputs(done + step, carried), outputCount));
          next[0] = mayTake(done + step + 1, next[0].tensor);
          return next;
        });
    state.assign(last.begin(), last.begin() + state.size());
    for (auto [parts, stack] : llvm::zip(pieces, llvm::drop_begin(last, state.size())))
      parts.push_back(stack.tensor);
  }

  Value joinUnrolled(ArrayRef<Value> rows, Value stack) {
    for (Value row : llvm::reverse(rows))
      stack = insertIntoStack(node, stack, graph.squeeze(row, 0), 0);
    return stack;
  }

  SmallVector<OnnxValue> getInputs(const Dim &step, ArrayRef<OnnxValue> carried) {
    SmallVector<OnnxValue> inputs = {graph.dims(step, {}, i64),
                                     graph.scalar(1, graph.builder.getI1Type())};
    // As in ONNX Runtime, a body that declares an axis for either of these gets the shape [1].
    for (auto [input, declared] : llvm::zip(inputs, node.getGraph("body").input()))
      if (declared.type().tensor_type().shape().dim_size() > 0)
        input = graph.unsqueeze(input.tensor, 0);
    llvm::append_range(inputs, carried.drop_front());
    return inputs;
  }

  /// A loop that is given no condition ignores its body's.
  Outputs finishStep(Outputs next) {
    next[0] =
        node.hasInput(1) ? toCondition(node, next[0]) : graph.scalar(1, graph.builder.getI1Type());
    return next;
  }

  Value mayTake(const Dim &step, Value condition) {
    if (!limit)
      return condition;
    return graph.both(graph.compare(Predicate::Lt, graph.size(step, i64), limit), condition);
  }

  Node &node;
  GraphBuilder &graph;
  Type i64;
  Value limit;
  std::optional<Dim> count;     ///< The limit, if it follows from shapes.
  SmallVector<OnnxValue> state; ///< The condition, and then the carried data.
  size_t outputCount;
  SmallVector<SmallVector<Value>> pieces; ///< Of each scan output.
  int64_t done = 0;
};

Outputs convertLoop(Node &node) {
  if (!node.hasInput(0) && !node.hasInput(1))
    refuse("it has neither a trip count nor a condition, so it would never end");
  return Loop(node).build();
}

/// An attribute with one number for each of `count` tensors, which is 0 by default.
SmallVector<int64_t> readPerTensor(Node &node, StringRef name, size_t count) {
  SmallVector<int64_t> values = node.has(name) ? node.getInts(name) : SmallVector<int64_t>(count);
  if (values.size() != count)
    refuse("'{0}' must have {1} values, but has {2}", name, count, values.size());
  return values;
}

/// A `df.scan` over `sequences`, whose `step` also takes its own number.
SmallVector<Value>
scanWithNumbers(Node &node, ValueRange initial, SmallVector<Value> sequences,
                function_ref<SmallVector<Value>(const Dim &, ValueRange, ValueRange)> step) {
  GraphBuilder &graph = node.graph;
  Dim length = getShape(sequences.front()).front();
  for (Value &sequence : sequences) {
    Shape shape = getShape(sequence);
    shape.front() = length;
    sequence = node.conform(sequence, shape, "the scanned inputs must have one length");
  }
  sequences.push_back(graph.iota(length, 0));
  ScanOp scan =
      graph.scan(initial, sequences, /*reverse=*/false, [&](ValueRange states, ValueRange items) {
        auto scope = node.facts.enterScope();
        return step(node.findSize(items.back()), states, items.drop_back());
      });
  std::set<Dim> inner = getSymbolsBoundWithin(scan);
  for (Value stack : scan.getResults())
    if (dependsOnAny(getShape(stack), inner))
      refuse("a scan output's shape must not depend on the values in a step, but is {0}",
             toString(getShape(stack)));
  SmallVector<Value> results = scan.getResults();
  for (auto [result, start] : llvm::zip(results, initial))
    result = graph.lastStep(start, result, /*reverse=*/false);
  return results;
}

SmallVector<Value> buildScan(Node &node, ValueRange inputs) {
  GraphBuilder &graph = node.graph;
  size_t scanned = node.getInt("num_scan_inputs"),
         outputCount = node.getGraph("body").output_size();
  if (scanned < 1 || scanned > inputs.size() ||
      outputCount < std::max<size_t>(inputs.size() - scanned, 1))
    refuse("'num_scan_inputs' is {0}, which does not fit {1} inputs and {2} outputs", scanned,
           inputs.size(), outputCount);
  ValueRange initial = inputs.drop_back(scanned);
  SmallVector<Value> sequences;
  for (auto [input, axis, isReversed] :
       llvm::zip(inputs.take_back(scanned), readPerTensor(node, "scan_input_axes", scanned),
                 readPerTensor(node, node.getVersion() < 9 ? "directions" : "scan_input_directions",
                               scanned))) {
    Value sequence = graph.moveAxis(input, normalizeAxis(axis, getRank(input)), 0);
    sequences.push_back(isReversed ? graph.flip(sequence, 0) : sequence);
  }
  auto buildStep = [&](const Dim &step, ValueRange states, ValueRange items) {
    SmallVector<Value> next;
    for (const OnnxValue &datum :
         importStep(node, step, llvm::to_vector_of<OnnxValue>(llvm::concat<Value>(states, items)),
                    outputCount)) {
      if (datum.kind != OnnxValue::Tensor)
        refuse("its 'body' must give tensors, but gives {0}", datum.describe());
      next.push_back(datum.tensor);
    }
    for (auto [value, state] : llvm::zip(next, states)) {
      requireSameElementType({value, state});
      value = node.conform(value, getShape(state), "a state must keep its shape");
    }
    return next;
  };
  SmallVector<Value> results = scanWithNumbers(node, initial, sequences, buildStep);
  size_t stacks = outputCount - initial.size();
  for (auto [stack, axis, isReversed] :
       llvm::zip(llvm::drop_begin(results, initial.size()),
                 readPerTensor(node, "scan_output_axes", stacks),
                 readPerTensor(node, "scan_output_directions", stacks)))
    stack = graph.moveAxis(isReversed ? graph.flip(stack, 0) : stack, 0,
                           normalizeAxis(axis, getRank(stack)));
  return results;
}

/// In opset 8 each tensor has a batch axis, and each example is scanned on its own.
SmallVector<Value> buildBatchOfScans(Node &node) {
  if (node.hasInput(0))
    refuse(DiagnosticCode::UnsupportedFeature,
           "'sequence_lens' is not supported; convert the model to opset 9 or later");
  auto inputs =
      llvm::map_to_vector(llvm::seq<size_t>(1, node.getData().size()),
                          [&](size_t position) { return node.getInputOfRank(position, 1); });
  return scanWithNumbers(node, {}, inputs, [&](const Dim &example, ValueRange, ValueRange items) {
    llvm::SaveAndRestore turns(node.state.turns);
    node.state.turns.push_back(example);
    return buildScan(node, items);
  });
}

Outputs convertScan(Node &node) {
  SmallVector<Value> results =
      node.getVersion() < 9 ? buildBatchOfScans(node) : buildScan(node, node.getInputs());
  return Outputs(results.begin(), results.end());
}

} // namespace

void addControlFlowConverters(ConverterTable &table) {
  table.insert({
      {"If", convertIf},
      {"Loop", convertLoop},
      {"Scan", convertScan},
  });
}

} // namespace dropforge
