// The two kinds of GEMM from which a GPU's attention kernels are made, on CUDA cores.
//
// A block works on a *tile* of scores with 32 columns, which lives in its threads' registers. Its
// 128 threads are 16 teams of 8. A team has up to 4 consecutive rows, and each member one vector of
// 4 columns in each of those:
//
//              member 0   member 1   ...   member 7
//   team 0    | 4 x 4    | 4 x 4    |     | 4 x 4    |
//   team 1    | 4 x 4    | 4 x 4    |     | 4 x 4    |
//   ...
//
// The operands pass through shared memory, at most 64 columns at a time, so the head size does not
// bound it. A team is the quarter of a warp whose 16-byte accesses the hardware serves together.
// Its members read either one address or eight that lie in different banks.

#ifndef DROPFORGE_CODEGEN_CUDA_ATTENTION_BLOCKTILES_H
#define DROPFORGE_CODEGEN_CUDA_ATTENTION_BLOCKTILES_H

#include "codegen/CUDA/GpuBuilder.h"
#include "codegen/Schedules/Attention/Scores.h"

namespace dropforge {

/// A vector along an axis, which may reach past the end. It is safe to read even then.
struct ClippedVector {
  /// Vector number `number`, of `count` lanes, in an axis of `size`.
  ClippedVector(GpuBuilder &builder, const Dim &number, int64_t count, const Dim &size);

  Dim first;    ///< Where it starts, which may be past the end.
  Value exists; ///< An `i1` for whether it starts before the end.
  Lanes lanes;
  Dim position; ///< With the lane variable. If it does not exist, that of the last vector.
};

/// Some consecutive rows of one or more heads, as an operand of a GEMM.
struct HeadRows {
  /// The positions of `head` from `first` on.
  static HeadRows of(const Head &head, const Dim &first);

  Value tensor;
  Dim first, end; ///< Rows from `end` on count as zeros.
  std::function<Shape(const Dim &row, const Dim &column)> getIndex;
};

class BlockTiles {
public:
  static constexpr int64_t width = 4, members = 8, teams = 16, columns = width * members;
  /// A block keeps the sums for at most this many columns of a result, which are one *slab*.
  /// Another block computes the scores again for the next slab.
  static constexpr int64_t slabColumns = 128;
  static int64_t countSlabs(Value result) {
    return llvm::divideCeilSigned(getShape(result)[3].getConstantTerm(), slabColumns);
  }

  /// Cuts each of `lengths` into tiles of rows, and launches a block for each tile and each point
  /// of `grid`. `body` gets that point, with the tile's number appended. Tiles have fewer rows if
  /// the GPU would not be full, or if the sums for `results` would not fit in registers. With
  /// symbolic sizes, `body` is emitted for two such choices.
  static void forEachTile(GpuBuilder &builder, ArrayRef<Dim> grid, ArrayRef<Dim> lengths,
                          ValueRange results, function_ref<void(BlockTiles &, ArrayRef<Dim>)> body);

  /// The tile's row that is this thread's row number `own`.
  Dim getRow(int64_t own) const { return team * ownRows + own; }
  /// Reduces a tile's row, of which each member has a `vector`, to a vector of one in all of them.
  Value combineRow(BinaryKind kind, Value vector);

  /// Returns the tile `lhs x transpose(rhs)`, as a vector for each of this thread's rows.
  Values multiplyTransposed(const HeadRows &lhs, const HeadRows &rhs);
  /// Keeps `lhs` in shared memory if it fits. It must then be the left operand of all later
  /// `multiplyTransposed`s.
  void keep(const HeadRows &lhs);

  /// Zeros for a slab of `result`: some vectors for this thread's first row, then for its second.
  Values startSums(Value result);
  /// Returns `sums + tile x rhs`, for one `slab` of the columns of `rhs`. `lhs` says which rows of
  /// the tile exist.
  Values accumulate(ValueRange tile, const HeadRows &lhs, const HeadRows &rhs, const Dim &slab,
                    Values sums);
  /// Calls `store` for each vector of `sums` whose row is in `lhs` and whose column in `result`.
  void forEachSum(ValueRange sums, const HeadRows &lhs, Value result, const Dim &slab,
                  function_ref<void(int64_t own, ArrayRef<Dim> index, const Lanes &, Value)> store);

  GpuBuilder &builder;
  Arithmetic math;
  const int64_t ownRows;
  const int64_t rows = teams * ownRows;
  Dim team, member;

private:
  /// A row-major matrix in shared memory.
  struct SharedMatrix {
    Value buffer;
    /// In vectors. It is odd, which puts one column of eight consecutive rows in different banks.
    int64_t stride;
  };
  struct Buffers {
    Value lhs, rhs, tile;
  };
  /// The part of `source` that starts at the vector `firstVector` of each row.
  struct Chunk {
    const HeadRows &source;
    int64_t rows;
    Dim firstVector;
    int64_t vectors;
    SharedMatrix destination;
    /// Whether each member's four rows go eight apart, so that a team reads consecutive ones.
    bool interleaves = false;
  };

  BlockTiles(GpuBuilder &builder, int64_t ownRows, Buffers buffers);

  Value load(const SharedMatrix &matrix, const Dim &row, const Dim &vector);
  void store(Value value, const SharedMatrix &matrix, const Dim &row, const Dim &vector);
  /// Copies `chunks` to shared memory. `storeMore` runs between the same two barriers.
  void stage(ArrayRef<Chunk> chunks, function_ref<void()> storeMore = [] {});
  /// Runs a GEMM's inner loop, unless none of the warp's rows are in `lhs`, as in a decoding step.
  Values loopIfWarpHasRows(const HeadRows &lhs, int64_t steps, ValueRange sums,
                           function_ref<Values(Dim, Values)> step);
  /// `sum + lhs[0] * rhs[0] + ... + lhs[3] * rhs[3]`, where `lhs` is one vector.
  Value addProducts(Value sum, Value lhs, ValueRange rhs);

  Buffers buffers;
  bool keepsLhs = false;
};

/// Swaps the lanes of some vectors with their numbers. That only renames registers.
Values transposeRegisters(KernelBuilder &builder, ValueRange vectors);

} // namespace dropforge

#endif
