// How each tensor of a model depends on the examples of its batch.

#ifndef DROPFORGE_PASSES_TRAINING_BATCHUSE_H
#define DROPFORGE_PASSES_TRAINING_BATCHUSE_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// ONNX does not mark the batch, so it is taken to be the symbols on the inputs' first axes, and
/// all late sizes. If there are no such symbols the batch is fixed, and any axis may be it.
class BatchUse {
public:
  explicit BatchUse(func::FuncOp function);

  struct Facts {
    bool varies = false;        ///< With the examples, or with their number.
    bool readsExamples = false; ///< And not only their number.
    bool mixesExamples = false; ///< Some element depends on several, or on their number.
    bool needsModel = false;    ///< Its weights, or its random draws.
  };
  Facts operator[](Value value) const { return facts.lookup(value); }

  bool isFixed() const { return symbols.empty(); }
  std::optional<int64_t> getFixedSize() const;
  bool isBatch(const Dim &size) const;
  bool hasBatchAxis(Value value) const;
  /// Whether each element belongs to one example, and depends on no other.
  bool isPerExample(Value value) const;
  /// The input whose first axis counts the examples, or null.
  BlockArgument getCountingInput() const { return countingInput; }

private:
  void findSymbols(func::FuncOp function);
  bool hasSymbol(const Dim &size) const;
  Facts inherit(Operation *op) const;
  bool mixes(Operation *op, Value result) const;
  /// The axis that most likely holds a fixed batch, counted from the end: the first whose size is a
  /// multiple of the batch's.
  std::optional<int64_t> findFixedAxis(Value value) const;
  bool mixesFixedBatch(Operation *op, Value result) const;

  SmallVector<Dim> symbols;
  BlockArgument countingInput;
  DenseMap<Value, Facts> facts;
};

} // namespace dropforge

#endif
