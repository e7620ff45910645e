// What turns the products of queries and keys into an attention's scores: the soft cap, the mask
// and the bias, and the spans of keys that those leave visible. The forward and the backward pass
// share it, so that they compute the same scores.

#ifndef DROPFORGE_CODEGEN_CPU_ATTENTION_SCORING_H
#define DROPFORGE_CODEGEN_CPU_ATTENTION_SCORING_H

#include "codegen/CPU/Attention/AttentionTiles.h"
#include "codegen/CPU/Convolution.h"

namespace dropforge {

/// The positions in the last axis of a `df.visible_keys`.
enum SpanField : uint8_t { SpanBegin, SpanEnd, SpanHasBias, SpanIsSoft };

/// A key is hidden if its bias is this far below the greatest of its row. The usual -10000 is.
constexpr double softHidingGap = 9000;
/// No score can make up for a gap as large as this.
constexpr double hardHidingGap = 1e30;

/// One row of the scores.
struct ScoreRow {
  Shape getIndex(const Dim &key) const { return {batch, head, query, key}; }

  Dim batch, head, query;
};

/// Some consecutive rows of a task.
struct ScoreRows {
  ScoreRows slice(const Dim &first, const Dim &size) const {
    return {size, [first, all = get](const Dim &row) { return all(first + row); }};
  }

  Dim count;
  std::function<ScoreRow(const Dim &)> get;
};

/// The keys that a task works on at a time.
struct KeyBlock {
  Range vectors; ///< Among all keys.
  Dim firstKey;
  Dim keyCount; ///< Without the lanes past the last key.
};

class Scoring {
public:
  /// `Op` is an attention or its gradient.
  template <typename Op>
  Scoring(AttentionTiles &tiles, Op op)
      : queries(op.getQueries()), keys(op.getKeys()), values(op.getValues()), mask(op.getMask()),
        factors(op.getFactors()), scale(op.getScale().convertToDouble()),
        softcap(op.getSoftcap() ? op.getSoftcap()->convertToDouble() : 0), tiles(tiles),
        builder(tiles.builder), math(tiles.math), bias(op.getBias()), spans(op.getSpans()) {}

  /// Decides whether the task skips the keys that its `rows` hide. Keys that are hidden only softly
  /// are skipped if the `i1` `boundsScores`, and if the queries and `keyHead` prove too small to
  /// outweigh that.
  void chooseSkipping(const ScoreRows &rows, const Head &keyHead, Value boundsScores);
  /// The vectors of keys in which any of `rows` sees one.
  Range findVisibleVectors(const ScoreRows &rows);
  /// The same within `block`, counted from its start.
  Range findVisibleVectors(const ScoreRows &rows, const KeyBlock &block);
  /// Cuts `vectors` into blocks of up to `keysPerBlock`, and loops over them.
  void forEachBlock(const Range &vectors, int64_t keysPerBlock,
                    function_ref<void(const KeyBlock &)> body);
  /// The keys of `block` that lie in its `vectors`, counted from its start.
  Range getKeys(const KeyBlock &block, const Range &vectors);

  /// `softcap * tanh(products / softcap)`
  Value cap(Value products);
  /// Turns the `vectors` of the first row of `scores` from products into scores. A key outside the
  /// row's span, or past the last, gets minus infinity.
  void finishScores(const ScoreRow &row, const KeyBlock &block, const Range &vectors,
                    const StackMatrix &scores);
  /// Loops over the keys in the `vectors` of `block`, with as many lanes as suit a dropout.
  void forEachKey(const KeyBlock &block, const Range &vectors,
                  function_ref<void(Dim column, const Lanes &)> body);
  /// Emits elements of the mask, the bias or the factors.
  Value read(Value tensor, const ScoreRow &row, const Dim &key, const Lanes &lanes);

  const Value queries, keys, values, mask, factors;
  const double scale, softcap;
  const Dim keyCount = getShape(keys)[1];
  /// How many query heads share one head of the keys.
  const int64_t groupSize =
      getShape(queries)[2] == getShape(keys)[2]
          ? 1
          : floorDiv(getShape(queries)[2], getShape(keys)[2]).getConstantTerm();

private:
  /// One number of the row's span, as an `index`.
  Value readSpanField(const ScoreRow &row, SpanField field);
  /// The same if the task skips keys, and otherwise `fallback`.
  Dim getSpanField(const ScoreRow &row, SpanField field, const Dim &fallback);
  /// An `i1` for whether no score of `rows` can outweigh `softHidingGap`.
  Value areScoresSmall(const ScoreRows &rows, const Head &keyHead);

  AttentionTiles &tiles;
  KernelBuilder &builder;
  Arithmetic &math;
  const Value bias, spans;
  Value skips; ///< An `i1`.
};

/// The buffer of one of the leading op's results, or null if nothing reads that result.
Value findResultBuffer(KernelBuilder &builder, Value result);

/// Describes a schedule that reads its operands through any views, computes their masks itself, and
/// stores its own results.
template <typename Op>
constexpr Schedule<Op> describeAttentionSchedule(void (*emit)(KernelBuilder &, Op),
                                                 MultiplyAdds (*count)(Op) = nullptr) noexcept {
  return {.emit = emit,
          .verify = [](Op op, const Target &target) { return verifyOnCpu(op, target); },
          .countMultiplyAdds = count,
          .firstOperand = Prologue::Broadcasts,
          .otherOperands = Prologue::Broadcasts,
          .epilogue = Epilogue::None,
          .overwrites = Overwrites::Nothing};
}

} // namespace dropforge

#endif
