// How a loss uses each initializer, read from the IR of a trial import.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_USETRACER_H
#define DROPFORGE_LIB_ONNX_TRAINING_USETRACER_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// The kinds of path that lead from a value to the loss.
struct Uses {
  /// Through arithmetic, which makes it a weight.
  bool computed = false;
  /// Straight into a comparison or a cast to integers, as from a table of a causal mask.
  bool inspected = false;
  /// Through an input that configures an op, such as a quantisation scale.
  bool setting = false;
  /// Through a `df.detach`.
  bool detached = false;

  bool operator==(const Uses &) const = default;
};

/// In a trial import the initializers are constants, so that ops which need a constant get one.
/// The tracer marks those constants, and what the importer folds them into. No op may be erased
/// between the import and `trace`.
class UseTracer {
public:
  void noteInitializer(Value constant, StringRef name) { mark(constant, {name, nullptr}); }
  void noteFold(Value constant, Value original) { mark(constant, {"", original}); }
  /// Marks the operands of `op` that are among the `settings` of the node that it comes from.
  static void noteSettings(Operation *op, ValueRange settings);

  /// Follows the `losses` back to the initializers. One that they do not depend on has no entry.
  void trace(ValueRange losses);
  Uses getUses(StringRef name) const { return usesByName.lookup(name); }

  /// A node that adds a vector to its activations, or scales them by it.
  struct Layer {
    Location node;
    /// The weight of the product that gives those activations, if there is one.
    StringRef weight;
    bool addsBias;
  };
  SmallVector<Layer> findLayers(StringRef vector) const;

private:
  /// An initializer's name, or the value that has been folded.
  struct Origin {
    StringRef name;
    Value original;
  };

  void mark(Value constant, Origin origin);
  Origin getOrigin(Value value) const;
  void send(Value value, Uses more);
  void visit(Value value, Uses own);
  void visitLoop(Operation *loop, unsigned position, bool isArgument, Uses own);
  Value skipMoves(Value value) const;
  void noteLayer(Operation *op);

  SmallVector<Origin> origins;
  DenseMap<Value, Uses> uses;
  SmallVector<Value> worklist;
  llvm::StringMap<Uses> usesByName;
  llvm::StringMap<SmallVector<Layer>> layers;
};

} // namespace dropforge

#endif
