// The converter for Loop.
//
// A Loop with a small constant trip count is unrolled, by importing its body once for each
// iteration. Unrolling stops early if the body's condition is not a constant. Whatever remains
// becomes a `df.while`, which has no trip count, so that is folded into its condition.
// Shared/LoopBuilder.h explains how the types of the loop-carried values are found.

#include "dropforge/IR/Evaluate.h"
#include "lib/Onnx/File/GraphUtils.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/LoopBuilder.h"
#include "lib/Onnx/Ops/Shared/Subgraph.h"
#include "lib/Onnx/Ops/Slicing.h"
#include "lib/Onnx/Shapes/ShapeArithmetic.h"
#include "llvm/Support/SaveAndRestore.h"

namespace dropforge {
namespace {

/// How deeply Loop nodes nest inside `graph`.
int countNestedLoops(const onnx::GraphProto &graph) {
  int depth = 0;
  for (const onnx::NodeProto &node : graph.node())
    for (const onnx::GraphProto *subgraph : getSubgraphs(node))
      depth = std::max(depth, isOnnxOp(node, "Loop") + countNestedLoops(*subgraph));
  return depth;
}

class LoopConverter {
public:
  explicit LoopConverter(Node &node)
      : node(node), graph(node.graph), i64(graph.builder.getI64Type()),
        tripCount(node.hasInput(0) ? graph.toIndices(node.getScalarInput(0)) : nullptr) {
    state.push_back(node.hasInput(1) ? toCondition(node, node.getInput(1))
                                     : graph.scalar(1, graph.builder.getI1Type()));
    llvm::append_range(
        state, node.getInputValues().drop_front(std::min<size_t>(node.getInputValues().size(), 2)));
    outputCount = node.getGraph("body").output_size();
    if (outputCount < state.size())
      refuse("its 'body' must have at least {0} outputs, but has {1}", state.size(), outputCount);
    scanOutputs.resize(outputCount - state.size());
    if (std::optional<Shape> dims =
            tripCount ? matchDims(node.getInput(0), node.facts) : std::nullopt)
      symbolicTripCount = dims->front();
  }

  Outputs build() {
    bool hasEnded = unroll();
    // A loop of no iterations is still built if it has scan outputs, since only its body gives
    // their types.
    if (!hasEnded || (unrolled == 0 && !scanOutputs.empty()))
      buildRemainingLoop();
    Outputs outputs(state.begin() + 1, state.end());
    for (ArrayRef<Value> parts : scanOutputs) {
      // If the remaining loop runs no iteration, the data-dependent sizes of its stack are
      // arbitrary, and a concatenation's shape check could fail. `insertScanOutput` allows for
      // that.
      Value rest = parts.back();
      if (unrolled > 0 && getShape(rest).front().isDataDependent())
        outputs.push_back(joinUnrolled(parts.drop_back(), rest));
      else
        outputs.push_back(buildConcat(node, parts, 0));
    }
    return outputs;
  }

private:
  /// Unrolls iterations for as long as the condition is known to be true, and returns whether that
  /// finished the loop. A few iterations are cheaper inline. A loop that carries a sequence is
  /// unrolled much further, since the sequence then stays a list, which costs nothing at run time.
  bool unroll() {
    constexpr int64_t mostUnrolled = 16, mostUnrolledWithSequences = 1 << 14;
    bool hasSequences =
        llvm::any_of(state, [](const OnnxValue &own) { return own.kind != OnnxValue::Tensor; });
    std::optional<int64_t> iterations =
        symbolicTripCount ? symbolicTripCount->getStatic() : std::nullopt;
    // Only the two innermost levels of a nest are unrolled, since each level multiplies the nodes.
    bool isDeep = countNestedLoops(node.getGraph("body")) > 1;
    if (!iterations || *iterations > (hasSequences ? mostUnrolledWithSequences
                                      : isDeep     ? 1
                                                   : mostUnrolled))
      return false;
    for (; unrolled < *iterations && matchSplat(state[0].tensor) == 1; ++unrolled) {
      Outputs next =
          readCondition(importBody(node, "body", getInputs(unrolled, state), outputCount));
      state.assign(next.begin(), next.begin() + state.size());
      for (auto [parts, item] : llvm::zip(scanOutputs, llvm::drop_begin(next, state.size()))) {
        if (item.kind != OnnxValue::Tensor)
          refuse("a scan output must be a tensor, but is {0}", item.describe());
        parts.push_back(graph.unsqueeze(item.tensor, 0));
      }
    }
    return unrolled >= *iterations || matchSplat(state[0].tensor) == 0;
  }

  /// Builds a `df.while` for the iterations that were not unrolled.
  void buildRemainingLoop() {
    state[0] = mayRunIteration(unrolled, state[0].tensor);
    llvm::SaveAndRestore inputs(node.state.unrollingInputs);
    if (tripCount)
      node.state.unrollingInputs.append(node.state.importer.findSources(state[0].tensor));
    Outputs last = buildLoop(
        node, state, scanOutputs.size(), [&](const Dim &iteration, ArrayRef<OnnxValue> carried) {
          // In the body the iteration is below the trip count. Knowing that lets a slice at the
          // iteration's index have a static size.
          if (symbolicTripCount && !hasDataDependentValue(*symbolicTripCount))
            node.facts.noteNonNegative(*symbolicTripCount - unrolled - iteration - 1);
          Outputs next = readCondition(importIteration(
              node, iteration, getInputs(unrolled + iteration, carried), outputCount));
          next[0] = mayRunIteration(unrolled + iteration + 1, next[0].tensor);
          return next;
        });
    state.assign(last.begin(), last.begin() + state.size());
    for (auto [parts, stack] : llvm::zip(scanOutputs, llvm::drop_begin(last, state.size())))
      parts.push_back(stack.tensor);
  }

  /// Puts the `rows` of the unrolled iterations before the `stack` of the remaining ones.
  Value joinUnrolled(ArrayRef<Value> rows, Value stack) {
    for (Value row : llvm::reverse(rows))
      stack = insertScanOutput(node, stack, graph.squeeze(row, 0), 0);
    return stack;
  }

  /// Returns the body's inputs: the iteration's number, a true condition, and the loop-carried
  /// values.
  SmallVector<OnnxValue> getInputs(const Dim &iteration, ArrayRef<OnnxValue> carried) {
    SmallVector<OnnxValue> inputs = {graph.dims(iteration, {}, i64),
                                     graph.scalar(1, graph.builder.getI1Type())};
    // As in ONNX Runtime, the number and the condition have the shape [1] if the body declares them
    // with an axis.
    for (auto [input, declared] : llvm::zip(inputs, node.getGraph("body").input()))
      if (declared.type().tensor_type().shape().dim_size() > 0)
        input = graph.unsqueeze(input.tensor, 0);
    llvm::append_range(inputs, carried.drop_front());
    return inputs;
  }

  /// Checks the condition that the body computed. A Loop without a condition input ignores it.
  Outputs readCondition(Outputs next) {
    next[0] =
        node.hasInput(1) ? toCondition(node, next[0]) : graph.scalar(1, graph.builder.getI1Type());
    return next;
  }

  /// Returns `condition && iteration < tripCount`.
  Value mayRunIteration(const Dim &iteration, Value condition) {
    if (!tripCount)
      return condition;
    return graph.both(graph.compare(Predicate::Lt, graph.size(iteration, i64), tripCount),
                      condition);
  }

  Node &node;
  GraphBuilder &graph;
  Type i64;
  /// The input `M`, or null if the loop has none.
  Value tripCount;
  /// The trip count as a formula, if it follows from constants and shapes.
  std::optional<Dim> symbolicTripCount;
  /// The condition, and then the loop-carried values, after the iterations built so far.
  SmallVector<OnnxValue> state;
  /// How many outputs the body has.
  size_t outputCount;
  /// The parts of each scan output: a row for each unrolled iteration, and then the loop's stack.
  SmallVector<SmallVector<Value>> scanOutputs;
  /// How many iterations have been unrolled.
  int64_t unrolled = 0;
};

Outputs convertLoop(Node &node) {
  if (!node.hasInput(0) && !node.hasInput(1))
    refuse("it has neither a trip count nor a condition, so it would never end");
  return LoopConverter(node).build();
}

} // namespace

void registerLoopOps(OpRegistry &registry) { registry.add(onnxDomain, {"Loop", convertLoop}); }

} // namespace dropforge
