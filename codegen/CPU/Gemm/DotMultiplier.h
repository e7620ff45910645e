// Register tiles by dot-product instructions, for bytes and for bfloat16.

#ifndef DROPFORGE_CODEGEN_CPU_GEMM_DOTMULTIPLIER_H
#define DROPFORGE_CODEGEN_CPU_GEMM_DOTMULTIPLIER_H

#include "codegen/CPU/Gemm/OutlierProducts.h"

namespace dropforge {

/// A step broadcasts one word from each row of A, so a row must be whole words in one piece. If it
/// is not, or must be widened, the rows of a tile are first copied onto the stack. That costs
/// little, since they then serve all the micro-panels of the block.
class DotMultiplier : public TileMultiplier {
public:
  DotMultiplier(KernelBuilder &builder, const Gemm &gemm);

  /// These micro-panels are a half or a quarter the size of those of floats, and fit the cache.
  DepthSplit getDepthSplit() const override { return DepthSplit::Never; }
  void beginRowTile(const Dim &batch, const Range &rows, int64_t mr, Value hasManyRows) override;
  void multiply(const Tile &tile) override;

protected:
  /// Readers of the elements of the tile's rows of A, along all of K.
  SmallVector<MicroKernel::RowReader> locateRows(const Tile &tile);
  /// Adds `count` steps, from step `first` on, to `accumulators`.
  Values accumulate(const Tile &tile, ArrayRef<MicroKernel::RowReader> rows, const Dim &first,
                    int64_t count, Values accumulators);

  const int64_t stepDepth;
  const int64_t depth; ///< K

private:
  /// The words of one step, for `lanes` columns from `column` on.
  Value readB(const Tile &tile, const Dim &step, const Dim &column, int64_t lanes);
  void copyRows(const Dim &batch, const Range &rows, int64_t mr);
  MicroKernel::RowReader locateRow(const Dim &batch, const Dim &firstRow, const Dim &row);
  /// Gives `I16x2` the 16 bits that it takes. `vector` has elements of the tensor `source`.
  Value widenIfNeeded(Value vector, Value source) const;

  Value copiedRows; ///< `[MR, rowStride]` on the stack, or null if A is read in place.
  int64_t rowStride = 0;
  OutlierProducts outliers;
};

} // namespace dropforge

#endif
