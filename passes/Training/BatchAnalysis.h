// A forward dataflow analysis of how each tensor depends on the examples of the batch.
//
// Gradient accumulation and data-parallel training split a batch into micro-batches. That gives the
// whole batch's gradient only if the loss treats the examples independently, up to a final sum or
// mean. This analysis finds the tensors in which examples are still apart, and LossAnalysis.h
// follows the arithmetic from there to the loss. For inputs `x` and `labels` of [batch, 10]:
//
//   w                        depends on no example
//   e = (x * w - labels)^2   per example: row i depends on example i alone
//   softmax(e, axis 0)       mixes examples, although it still has the batch's axis
//   sum(e)                   mixes examples
//
// ONNX does not mark the batch's axis. It is taken to be any axis whose size contains a *batch
// symbol*, which is the size of an input's first axis. A data-dependent size counts too, since a
// mask may have picked examples. If no input starts with a symbol, the batch is *fixed*: any axis
// longer than 1 may then hold it, and the analysis is a heuristic and not a proof.

#ifndef DROPFORGE_PASSES_TRAINING_BATCHANALYSIS_H
#define DROPFORGE_PASSES_TRAINING_BATCHANALYSIS_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

class BatchAnalysis {
public:
  explicit BatchAnalysis(func::FuncOp function);

  /// What is known of one tensor.
  struct Facts {
    bool varies = false;        ///< It depends on the examples' values, or on their number.
    bool readsExamples = false; ///< It depends on the examples' values.
    bool mixesExamples = false; ///< Some element depends on several examples, or on their number.
    bool needsModel = false;    ///< It depends on a variable, or on a random draw.
  };
  Facts operator[](Value value) const { return facts.lookup(value); }

  /// Whether the model has no batch symbol.
  bool isFixed() const { return batchSymbols.empty(); }
  /// The number of examples in a fixed batch, if it is static.
  std::optional<int64_t> getFixedSize() const;
  /// Whether an axis of this size may hold the examples.
  bool isBatch(const Dim &size) const;
  /// Whether some axis of `value` may hold the examples.
  bool hasBatchAxis(Value value) const;
  /// Whether each element belongs to one example, and depends on no other.
  bool isPerExample(Value value) const;
  /// The input whose first axis counts the examples, or null.
  BlockArgument getCountingInput() const { return countingInput; }

private:
  void findBatchSymbols(func::FuncOp function);
  bool hasBatchSymbol(const Dim &size) const;
  /// The facts that the results of `op` take over from what it reads.
  Facts inherit(Operation *op) const;
  /// Whether `op` itself combines several examples in an element of `result`.
  bool mixes(Operation *op, Value result) const;
  /// The axis that most likely holds a fixed batch: the first whose size is a multiple of the
  /// batch's. It is given as a negative number, from the end, as broadcasts align shapes.
  std::optional<int64_t> findFixedAxis(Value value) const;
  /// Whether `op` combines the examples of a fixed batch, along the axis of `findFixedAxis`.
  bool mixesFixedBatch(Operation *op, Value result) const;

  SmallVector<Dim> batchSymbols;
  BlockArgument countingInput;
  DenseMap<Value, Facts> facts;
};

} // namespace dropforge

#endif
