// Builds a `df.while` around a body whose shapes are known only once it has been imported.
//
// A loop-carried tensor may change its shape from one iteration to the next, as a KV cache grows.
// The type of the body's argument must cover all iterations, so each size that changes needs a
// data-dependent symbol. Which sizes change shows only in the body's results, and those depend on
// the arguments' types. `buildLoop` therefore iterates to a fixed point: it assumes that no size
// changes, builds the body, gives a symbol to each size that did change, and starts again. Sizes
// only ever go from fixed to varying, so this ends, and those that never change stay static. The
// ragged axes of a sequence are found in the same way, as are the values that never change.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_LOOPBUILDER_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_LOOPBUILDER_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// The body of a `df.while` that does not exist yet. Unless `finish` is called, the body's ops are
/// discarded with this object.
class LoopBody {
public:
  explicit LoopBody(Node &node) : node(node), iteration(node.facts.makeSymbol()) {}

  /// Calls `build` with the insertion point at the end of the body. The shape facts that it
  /// establishes are forgotten afterwards, since the body may never run.
  void fill(function_ref<void()> build);

  /// Adds a loop-carried argument of `type`, with a new symbol for the size of each `varying` axis.
  Value addArgument(Type type, const std::set<size_t> &varying);
  /// Whether `size` depends on a symbol that is bound in the body, and so is undefined outside it.
  bool isLocal(const Dim &size) const;

  /// Creates the `df.while`, and returns its results. `yielded` holds the next value of each
  /// argument, and then the tensors to stack over the iterations.
  ValueRange finish(ValueRange initial, ValueRange yielded);

  Node &node;
  /// The symbol for the number of the current iteration, from 0.
  const Dim iteration;

private:
  std::unique_ptr<Block> block = std::make_unique<Block>();
  /// The symbols that the loop binds for its body: the iteration, and then each varying size.
  Shape sizes = {iteration};
};

/// Builds one iteration from its number and the loop-carried values. Returns their next values, and
/// then one tensor for each scan output.
using IterationBuilder = function_ref<Outputs(const Dim &iteration, ArrayRef<OnnxValue> carried)>;

/// Builds a loop that carries the values `initial`, of which the first is the condition. Returns
/// their final values, and then `stackCount` scan outputs: tensors that stack one value of each
/// iteration. `buildIteration` is called once for each attempt at the body.
Outputs buildLoop(Node &node, ArrayRef<OnnxValue> initial, size_t stackCount,
                  IterationBuilder buildIteration);

/// Returns the `stack` of a scan output with `item` before `position`. Unlike a sequence's items,
/// those of a scan output must have one shape.
Value insertScanOutput(Node &node, Value stack, Value item, const Dim &position);

} // namespace dropforge

#endif
