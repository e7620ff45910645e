// What turns a tile of products into scores on a GPU, and which tiles a block can skip.

#ifndef DROPFORGE_CODEGEN_CUDA_ATTENTION_BLOCKSCORES_H
#define DROPFORGE_CODEGEN_CUDA_ATTENTION_BLOCKSCORES_H

#include "codegen/CUDA/Attention/BlockTiles.h"

namespace dropforge {

/// The positions [begin, end) of an axis.
struct Interval {
  Dim begin, end;
};

/// Keys that are hidden only softly are never skipped, since proving that no score outweighs their
/// bias would cost each block a pass over all keys.
class BlockScores : public Scores {
public:
  template <typename Op>
  BlockScores(BlockTiles &tiles, Op op) : Scores(tiles.builder, op), tiles(tiles) {}

  /// The scores of `row` for some keys, from their products times the scale. A key outside the
  /// row's span, or past the last, gets minus infinity.
  Value finish(Value scaled, const ScoreRow &row, const ClippedVector &someKeys);
  /// `exp(score - greatest)`, where `greatest` is a vector of one that no score is above.
  Value exponentiate(Value score, Value greatest);

  /// The tiles of keys in which any row of the block sees one. `getRow` takes a row of the tile.
  Interval findKeyTiles(function_ref<ScoreRow(const Dim &)> getRow);
  /// The tiles of a head's queries in which any sees one of the block's keys, from `firstKey` on.
  Interval findQueryTiles(const Dim &batch, const Dim &head, const Dim &firstKey);

private:
  struct Span : Interval {
    Value hasBias; ///< An `i1`.
  };
  Span readSpan(const ScoreRow &row);
  /// The tiles that cover `count` intervals of an axis of `size`, of which an empty one is
  /// [size, 0). Each warp reads them all, which takes no barrier.
  Interval cover(const Dim &count, const Dim &size,
                 function_ref<Interval(const Dim &)> getInterval);

  BlockTiles &tiles;
};

} // namespace dropforge

#endif
