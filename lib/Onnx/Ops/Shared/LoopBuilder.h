// Building a `df.while` around a body whose shapes are not known beforehand.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_LOOPBUILDER_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_LOOPBUILDER_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// A loop's body, before it has its op. It is gone with the object unless it is finished.
class Body {
public:
  explicit Body(Node &node) : node(node), step(node.facts.makeSymbol()) {}

  /// Runs `build` with the builder in the body. What that learns about sizes holds only there.
  void fill(function_ref<void()> build);

  /// An argument of that type, but with a new symbol on each of the `varying` axes.
  Value addArgument(Type type, const std::set<size_t> &varying);
  /// Whether the size means something only in the body.
  bool owns(const Dim &size) const;

  /// Makes the loop, and gives its results.
  ValueRange finish(ValueRange initial, ValueRange yielded);

  Node &node;
  const Dim step;

private:
  std::unique_ptr<Block> block = std::make_unique<Block>();
  Shape sizes = {step};
};

/// From a step's number and the carried data to their next values, and then a tensor for each
/// stack.
using StepBuilder = function_ref<Outputs(const Dim &step, ArrayRef<OnnxValue> carried)>;

/// The first of the carried data is the condition. Gives their last values, and then the stacks.
/// It calls `buildStep` again whenever it finds that another size changes from step to step.
Outputs buildLoop(Node &node, ArrayRef<OnnxValue> initial, size_t stackCount,
                  StepBuilder buildStep);

} // namespace dropforge

#endif
