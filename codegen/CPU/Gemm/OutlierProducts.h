// The products of the weights that were taken out of B to keep `pmaddubsw` from saturating. See
// passes/CPU/Outliers.h.
//
// An outlier at (k, column) adds `A[:, k] * weight` to one column of the register tile. To do that
// for all rows with one vector, the tile's rows of A are transposed, once for all micro-panels. The
// sums are then transposed back, and are what the accumulators start from.

#ifndef DROPFORGE_CODEGEN_CPU_GEMM_OUTLIERPRODUCTS_H
#define DROPFORGE_CODEGEN_CPU_GEMM_OUTLIERPRODUCTS_H

#include "codegen/CPU/Gemm/TileMultiplier.h"

namespace dropforge {

class OutlierProducts {
public:
  /// The rows that one vector covers, and so the largest MR.
  static constexpr int64_t maxRows = 8;

  OutlierProducts(KernelBuilder &builder, ValueRange outliers, int64_t depth, int64_t nr)
      : builder(builder), outliers(outliers), depth(depth), nr(nr) {}

  /// Transposes a row tile of A, given readers of its unsigned bytes.
  void transposeRows(ArrayRef<MicroKernel::RowReader> rows);
  /// The products for one micro-panel and the first `rowCount` of those rows, as accumulators of
  /// `lanes`.
  Values multiply(const Dim &panel, int64_t rowCount, int64_t lanes);
  /// Adds the products to a tile in memory, one element at a time, which is faster for one or two
  /// rows.
  void addToFewRows(const Dim &panel, ArrayRef<MicroKernel::RowReader> rows,
                    const MicroKernel::Destination &sums);

private:
  /// Loops over the entries of a micro-panel. `position` is the entry's place in the list.
  void forEachEntry(const Dim &panel,
                    function_ref<void(const Dim &position, const Dim &k, const Dim &column)> body);

  KernelBuilder &builder;
  ValueRange outliers; ///< Where the entries of each micro-panel start, and the entries.
  int64_t depth, nr;
  Value transposed; ///< `[K, maxRows]` on the stack.
};

} // namespace dropforge

#endif
