// The data movement and the two kinds of GEMM from which the attention kernels are made.
//
// All work on small matrices on the task's stack, in *tiles* of a few rows. Keys are counted in
// vectors, since a row of scores has its lanes along the keys.

#ifndef DROPFORGE_CODEGEN_CPU_ATTENTION_ATTENTIONTILES_H
#define DROPFORGE_CODEGEN_CPU_ATTENTION_ATTENTIONTILES_H

#include "codegen/CPU/Gemm/TileMultiplier.h"
#include "codegen/Schedules/Attention/Scores.h"

namespace dropforge {

/// A row-major matrix of `f32` on the stack.
struct StackMatrix {
  /// The part from `row` and `column` on.
  StackMatrix from(const Dim &row, const Dim &column = 0) const {
    return {buffer, stride, at(row, column)};
  }
  Dim at(const Dim &row, const Dim &column) const { return offset + row * stride + column; }

  Value buffer;
  int64_t stride;
  Dim offset = 0;
};

/// How many positions ahead a head is prefetched. Its rows lie apart, among those of other heads,
/// which the hardware's prefetcher follows poorly.
constexpr int64_t prefetchedRows = 32;

class AttentionTiles {
public:
  /// Emits one vector of a matrix. `column` includes the lane variable.
  using Reader = function_ref<Value(const Dim &row, const Dim &column, const Lanes &)>;

  explicit AttentionTiles(KernelBuilder &builder);

  /// An uninitialised matrix, whose rows are padded to whole vectors.
  StackMatrix allocate(int64_t rows, int64_t columns);
  /// A matrix with a row for each of some queries, and a column for each key of a block.
  StackMatrix allocateScores(int64_t rows, int64_t keys);
  /// Room for `pack`.
  Value allocatePacked(int64_t keys, int64_t size);
  /// The number of keys in a block, whose `bytesPerKey` each must stay in the second-level cache.
  int64_t chooseKeysPerBlock(int64_t bytesPerKey) const;

  Value load(const StackMatrix &matrix, const Dim &row, const Dim &column, const Lanes &lanes) {
    return builder.load(matrix.buffer, matrix.at(row, column), lanes);
  }
  void store(Value vector, const StackMatrix &matrix, const Dim &row, const Dim &column,
             const Lanes &lanes) {
    builder.store(vector, matrix.buffer, matrix.at(row, column), lanes);
  }
  Value read(const Head &head, const Dim &position, const Dim &column, const Lanes &lanes);
  /// Copies `position` of `head`, times `factor`, to the first row of `matrix`, and zeros its
  /// padding.
  void copyRow(const Head &head, const Dim &position, const StackMatrix &matrix, double factor = 1);
  /// Copies `count` positions from `first` on.
  void copyRows(const Head &head, const Dim &first, const Dim &count, const StackMatrix &matrix);
  void clearRows(const StackMatrix &matrix, const Dim &count);
  /// Transposes the `vectors` of keys of `head` into `packed`, which is `[vectors, size, lanes]`.
  /// The lanes past the last key repeat it.
  void pack(const Head &head, const Range &vectors, Value packed);
  /// Prefetches `position` of `head`, which may lie past its end.
  void prefetch(const Head &head, const Dim &position);

  /// Sets the `vectors` of `rows` rows of `products` to the dot products, `size` long, of `lhs`
  /// with the keys that are `packed`.
  void multiplyByPacked(const StackMatrix &lhs, int64_t rows, Value packed, int64_t size,
                        const Range &vectors, const StackMatrix &products);
  /// Sets the first vector of `rows` rows of `products` to the dot products of `lhs` with the keys
  /// of `head` from `firstKey` on, which it reads in place. It prefetches their `values`.
  void multiplyInPlace(const StackMatrix &lhs, int64_t rows, const Head &head, const Dim &firstKey,
                       const StackMatrix &products, const Head &values);
  /// Adds `lhs * rhs`, over the given `depth`, to `rows` by `columns` of `sums`. The depth starts
  /// on a multiple of 4.
  void accumulate(Reader lhs, int64_t rows, Reader rhs, int64_t columns, const Range &depth,
                  const StackMatrix &sums);
  /// The same, with a right operand on the stack, whose padding gives whole vectors.
  void accumulate(Reader lhs, int64_t rows, const StackMatrix &rhs, const Range &depth,
                  const StackMatrix &sums);

  /// `exp(score - greatest)`, where no score is above `greatest`. A result under 2^-100 becomes 0,
  /// since its products with the values could be subnormal, which some CPUs compute very slowly.
  Value exponentiate(Value score, Value greatest);

  KernelBuilder &builder;
  Arithmetic math;
  const int64_t width;                 ///< The lanes of a vector.
  const int64_t tileVectors, tileRows; ///< The register tile.

private:
  /// Extends a short vector with zeros.
  Value padToWidth(Value vector);
  /// The vector whose lane `i` is the sum of the lanes of `vectors[i]`.
  Value sumEach(Values vectors);
  /// Calls `body` with the keys of the vector at `firstKey`, none of which is past the last.
  void withKeys(const Head &head, const Dim &firstKey, function_ref<void(ArrayRef<Dim>)> body);
};

} // namespace dropforge

#endif
