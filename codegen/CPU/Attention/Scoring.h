// Applies the formulas of `Scores` to rows on a task's stack, and chooses which keys the task
// skips.

#ifndef DROPFORGE_CODEGEN_CPU_ATTENTION_SCORING_H
#define DROPFORGE_CODEGEN_CPU_ATTENTION_SCORING_H

#include "codegen/CPU/Attention/AttentionTiles.h"

namespace dropforge {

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

class Scoring : public Scores {
public:
  /// `Op` is an attention or its gradient.
  template <typename Op>
  Scoring(AttentionTiles &tiles, Op op) : Scores(tiles.builder, op), tiles(tiles) {}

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

  /// Turns the `vectors` of the first row of `scores` from products into scores. A key outside the
  /// row's span, or past the last, gets minus infinity.
  void finishScores(const ScoreRow &row, const KeyBlock &block, const Range &vectors,
                    const StackMatrix &scores);
  /// Loops over the keys in the `vectors` of `block`, with as many lanes as suit a dropout.
  void forEachKey(const KeyBlock &block, const Range &vectors,
                  function_ref<void(Dim column, const Lanes &)> body);

private:
  /// One number of the row's span if the task skips keys, and otherwise `fallback`.
  Dim getSpanField(const ScoreRow &row, SpanField field, const Dim &fallback);
  /// An `i1` for whether no score of `rows` can outweigh `softHidingGap`.
  Value areScoresSmall(const ScoreRows &rows, const Head &keyHead);

  AttentionTiles &tiles;
  Value skips; ///< An `i1`.
};

} // namespace dropforge

#endif
