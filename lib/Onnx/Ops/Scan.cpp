// The converter for Scan. Its number of iterations is known before it starts, and its states keep
// their shapes, so it becomes a `df.scan`.

#include "dropforge/IR/Ops/Loops.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/Subgraph.h"
#include "llvm/Support/SaveAndRestore.h"

namespace dropforge {
namespace {

/// Reads an attribute that has one number for each of `tensorCount` tensors, with a default of 0.
SmallVector<int64_t> readPerTensor(Node &node, StringRef name, size_t tensorCount) {
  SmallVector<int64_t> values =
      node.hasAttribute(name) ? node.getInts(name) : SmallVector<int64_t>(tensorCount);
  if (values.size() != tensorCount)
    refuse(DiagnosticCode::UnsupportedAttribute, "'{0}' must have {1} values, but has {2}", name,
           tensorCount, values.size());
  return values;
}

/// Builds a `df.scan` over the first axis of `sequences`. `buildBody` takes the iteration's number,
/// the states, and one item of each sequence. Returns the final states, and then the scan outputs.
SmallVector<Value>
buildNumberedScan(Node &node, ValueRange initial, SmallVector<Value> sequences,
                  function_ref<SmallVector<Value>(const Dim &, ValueRange, ValueRange)> buildBody) {
  GraphBuilder &graph = node.graph;
  Dim length = getShape(sequences.front()).front();
  for (Value &sequence : sequences) {
    Shape shape = getShape(sequence);
    shape.front() = length;
    sequence = node.requireShape(sequence, shape, "the scanned inputs must have one length");
  }
  sequences.push_back(graph.iota(length, 0));
  ScanOp scan =
      graph.scan(initial, sequences, /*reverse=*/false, [&](ValueRange states, ValueRange items) {
        auto scope = node.facts.enterScope();
        return buildBody(node.bindSize(items.back()), states, items.drop_back());
      });
  std::set<Dim> inner = getSymbolsBoundWithin(scan);
  for (Value stack : scan.getResults())
    if (dependsOnAny(getShape(stack), inner))
      refuse("a scan output's shape must not depend on the values in an iteration, but is {0}",
             toString(getShape(stack)));
  SmallVector<Value> results = scan.getResults();
  for (auto [result, start] : llvm::zip(results, initial))
    result = graph.lastStep(start, result, /*reverse=*/false);
  return results;
}

/// Converts a Scan on `inputs`, which are the initial states and then the scanned tensors.
SmallVector<Value> buildScan(Node &node, ValueRange inputs) {
  GraphBuilder &graph = node.graph;
  size_t scanned = node.getInt("num_scan_inputs"),
         outputCount = node.getGraph("body").output_size();
  if (scanned < 1 || scanned > inputs.size() ||
      outputCount < std::max<size_t>(inputs.size() - scanned, 1))
    refuse(DiagnosticCode::UnsupportedAttribute,
           "'num_scan_inputs' is {0}, which does not fit {1} inputs and {2} outputs", scanned,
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
  auto buildIteration = [&](const Dim &iteration, ValueRange states, ValueRange items) {
    SmallVector<Value> next;
    for (const OnnxValue &value : importIteration(
             node, iteration, llvm::to_vector_of<OnnxValue>(llvm::concat<Value>(states, items)),
             outputCount)) {
      if (value.kind != OnnxValue::Tensor)
        refuse("its 'body' must give tensors, but gives {0}", value.describe());
      next.push_back(value.tensor);
    }
    for (auto [value, state] : llvm::zip(next, states)) {
      requireSameElementType({value, state});
      value = node.requireShape(value, getShape(state), "a state must keep its shape");
    }
    return next;
  };
  SmallVector<Value> results = buildNumberedScan(node, initial, sequences, buildIteration);
  size_t stacks = outputCount - initial.size();
  for (auto [stack, axis, isReversed] :
       llvm::zip(llvm::drop_begin(results, initial.size()),
                 readPerTensor(node, "scan_output_axes", stacks),
                 readPerTensor(node, "scan_output_directions", stacks)))
    stack = graph.moveAxis(isReversed ? graph.flip(stack, 0) : stack, 0,
                           normalizeAxis(axis, getRank(stack)));
  return results;
}

/// Converts opset 8's Scan, in which each tensor has a batch axis first. An outer scan runs over
/// the examples, and each is scanned on its own.
SmallVector<Value> buildBatchOfScans(Node &node) {
  if (node.hasInput(0))
    refuse(DiagnosticCode::UnsupportedFeature,
           "'sequence_lens' is not supported; convert the model to opset 9 or later");
  auto inputs =
      llvm::map_to_vector(llvm::seq<size_t>(1, node.getInputValues().size()),
                          [&](size_t position) { return node.getInputOfRank(position, 1); });
  return buildNumberedScan(node, {}, inputs, [&](const Dim &example, ValueRange, ValueRange items) {
    llvm::SaveAndRestore iterations(node.state.iterations);
    node.state.iterations.push_back(example);
    return buildScan(node, items);
  });
}

Outputs convertScan(Node &node) {
  SmallVector<Value> results =
      node.getVersion() < 9 ? buildBatchOfScans(node) : buildScan(node, node.getInputs());
  return Outputs(results.begin(), results.end());
}

} // namespace

void registerScanOps(OpRegistry &registry) { registry.add(onnxDomain, {"Scan", convertScan}); }

} // namespace dropforge
