// The closed form of what a `ScorePath` does to the products of queries and keys.

#ifndef DROPFORGE_PASSES_ATTENTION_SCOREFORMULA_H
#define DROPFORGE_PASSES_ATTENTION_SCOREFORMULA_H

#include "dropforge/IR/GraphBuilder.h"
#include "passes/Attention/ScorePath.h"

namespace dropforge {

class BinaryOp;
class ConcatOp;
class DropoutOp;
class SelectOp;
class TransposeOp;

/// The operands of a `df.attention`, with the batch axes that the scores have in the graph. It
/// starts as the plain products, and absorbs one step of the path after another.
class ScoreFormula {
public:
  ScoreFormula(GraphBuilder &graph, MatMulOp products);

  /// Returns false if the step has no place in the formula.
  bool absorb(const ScorePath::Step &step);
  /// Whether the sinks' column, if there was one, has been cut off again.
  bool isComplete() const { return !hasSinkColumn; }

  Value queries;        ///< `[batch..., queries, size]`
  Value transposedKeys; ///< `[batch..., size, keys]`
  /// These have the shape of the scores, or are null.
  Value mask, bias, factors;
  Value sinks; ///< `[batch..., queries, 1]`, or null.
  double scale = 1, softcap = 0;
  bool nanToZero = false, emptyToZero = false;

private:
  /// Applies a view of the scores to all the operands.
  bool absorbView(Operation *op);
  bool absorbTranspose(TransposeOp op);
  bool absorbBinary(BinaryOp op, const ScorePath::Step &step);
  bool absorbFactor(Value factor, bool divides);
  bool absorbSelect(SelectOp op, unsigned operand);
  /// Speech models apply their mask again after the softmax, to clear the rows that see no key.
  bool absorbSecondMask(SelectOp op, unsigned operand);
  bool absorbSinks(ConcatOp op, unsigned operand);
  bool absorbDropout(DropoutOp op);
  void addBias(Value term) { bias = bias ? graph.add(bias, term) : term; }
  Value toFloat32(Value value) { return graph.cast(value, graph.builder.getF32Type()); }

  GraphBuilder &graph;
  ScorePath::Step lastMasking = {};
  bool isAfterSoftmax = false, hasSinkColumn = false;
};

/// Repeats `rhs`, the right operand of `matmul`, if it is one matrix for the whole batch.
Value giveBatchAxes(GraphBuilder &graph, Value rhs, MatMulOp matmul);

/// Returns `value` without the constant factors that were applied to it, before or after any views,
/// and multiplies `scale` by them.
Value peelScale(GraphBuilder &graph, Value value, double &scale);

} // namespace dropforge

#endif
