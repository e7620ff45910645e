// A backward dataflow analysis that finds how a loss uses each initializer. It runs on the IR of a
// trial import, which ChooseParameters.h describes.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_USETRACER_H
#define DROPFORGE_LIB_ONNX_TRAINING_USETRACER_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// The kinds of path that lead from a value to the loss. Several may hold at once.
struct Uses {
  /// A path through arithmetic, along which a gradient flows. This is what makes a weight.
  bool computed = false;
  /// A path that only moves the value until it is compared or cast to integers, as happens to a
  /// stored causal mask.
  bool inspected = false;
  /// A path through an input that only configures its op, such as a quantisation scale.
  bool setting = false;
  /// A path through a `df.detach`, which stops the gradient.
  bool detached = false;

  bool operator==(const Uses &) const = default;
};

/// In a trial import the initializers are constants, so that an op which needs a constant input
/// gets one. But the importer folds small constants, which would lose track of them. So it tells
/// the tracer of each initializer and each fold, and the tracer follows a folded constant back to
/// the ops that computed it. Those ops are dead, so none may be erased before `trace` has run.
class UseTracer {
public:
  /// Records that `constant` is the initializer `name`.
  void noteInitializer(Value constant, StringRef name) { mark(constant, {name, nullptr}); }
  /// Records that `constant` has replaced the result `original` of a folded op.
  void noteFold(Value constant, Value original) { mark(constant, {"", original}); }
  /// Marks the operands of `op` that are among `settings`, the inputs that the converter of its
  /// node declared with `Node::declareSettings`.
  static void noteSettings(Operation *op, ValueRange settings);

  /// Propagates uses from the `losses` backwards, until nothing changes.
  void trace(ValueRange losses);
  /// The uses of the initializer `name`. All are false if the loss does not depend on it.
  Uses getUses(StringRef name) const { return usesByName.lookup(name); }

  /// A node that adds a vector to its activations, or scales them by it.
  struct Layer {
    Location node;
    /// The name of the weight of the matmul or convolution that computes those activations, or
    /// empty.
    StringRef weight;
    /// False if the vector is a scale.
    bool addsBias;
  };
  /// Returns the distinct nodes that use the initializer `vector` as a bias or a scale.
  SmallVector<Layer> findLayers(StringRef vector) const;

private:
  /// Where a constant comes from: the initializer `name`, or the folded value `original`.
  struct Origin {
    StringRef name;
    Value original;
  };

  void mark(Value constant, Origin origin);
  Origin getOrigin(Value value) const;
  /// Adds to the uses of `value`, and puts it on the worklist if they changed.
  void addUses(Value value, Uses more);
  /// Passes the uses `own` of `value` on to the values that it is computed from.
  void visit(Value value, Uses own);
  void visitLoop(Operation *loop, unsigned position, bool isArgument, Uses own);
  /// Returns the value that `value` is a rearranged copy of.
  Value skipMoves(Value value) const;
  /// Records `op` in `layers` if it applies a bias or a scale.
  void noteLayer(Operation *op);

  /// Indexed by the number in a constant's `df.traced` attribute.
  SmallVector<Origin> origins;
  DenseMap<Value, Uses> uses;
  SmallVector<Value> worklist;
  llvm::StringMap<Uses> usesByName;
  llvm::StringMap<SmallVector<Layer>> layers;
};

} // namespace dropforge

#endif
