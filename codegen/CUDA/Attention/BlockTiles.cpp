#include "codegen/CUDA/Attention/BlockTiles.h"

namespace dropforge {

constexpr int64_t blockThreads = BlockTiles::teams * BlockTiles::members;
/// The most vectors of each row that shared memory holds at a time.
constexpr int64_t chunkVectors = 16;
/// A thread has at most four rows, and fewer if their sums would take more registers than this.
constexpr int64_t mostOwnRows = 4, registersForSums = 64;

static int64_t countVectors(Value heads) {
  return llvm::divideCeilSigned(getShape(heads)[3].getConstantTerm(), BlockTiles::width);
}

/// How many vectors of sums a thread keeps for one row of a slab.
static int64_t countOwnVectors(Value result) {
  int64_t vectors = std::min(countVectors(result), BlockTiles::slabColumns / BlockTiles::width);
  return llvm::divideCeilSigned(vectors, BlockTiles::members);
}

ClippedVector::ClippedVector(GpuBuilder &builder, const Dim &number, int64_t count, const Dim &size)
    : first(number * count), exists(builder.isLess(first, size)), lanes(builder.makeLanes(count)) {
  Dim vectors = ceilDiv(size, count);
  Dim start = builder.select(exists, number, vectors - 1, vectors) * count;
  position = start + lanes.lane;
  if (mod(size, count) != 0)
    lanes.mask = vector::CreateMaskOp::create(builder, VectorType::get(count, builder.getI1Type()),
                                              builder.emit(size - start));
}

HeadRows HeadRows::of(const Head &head, const Dim &first) {
  return {head.tensor, first, getShape(head.tensor)[1], std::bind_front(&Head::getIndex, head)};
}

Values transposeRegisters(KernelBuilder &builder, ValueRange vectors) {
  auto type = VectorType::get(int64_t(vectors.size()), builder.getF32Type());
  return llvm::map_to_vector(llvm::seq(getLaneCount(vectors[0])), [&](int64_t lane) -> Value {
    return vector::FromElementsOp::create(builder, type,
                                          llvm::map_to_vector(vectors, [&](Value whole) -> Value {
                                            return vector::ExtractOp::create(builder, whole, lane);
                                          }));
  });
}

//===----------------------------------------------------------------------===//
// Blocks and teams
//===----------------------------------------------------------------------===//

BlockTiles::BlockTiles(GpuBuilder &builder, int64_t ownRows, Buffers buffers)
    : builder(builder), math(builder, builder.getF32Type()), ownRows(ownRows), buffers(buffers) {
  Shape position = builder.unravel(builder.getThread(), {teams, members});
  team = position[0];
  member = position[1];
}

void BlockTiles::forEachTile(GpuBuilder &builder, ArrayRef<Dim> grid, ArrayRef<Dim> lengths,
                             ValueRange results,
                             function_ref<void(BlockTiles &, ArrayRef<Dim>)> body) {
  auto countTiles = [&](int64_t own) {
    Dim count = 0;
    for (const Dim &length : lengths)
      count = count + ceilDiv(length, own * teams);
    return count;
  };
  // Gives 1 if tiles of `own` rows for each team are over half full and keep most multiprocessors
  // busy, and otherwise 0. Smaller tiles load more for each multiplication.
  auto suits = [&](int64_t own) {
    return min(min(floorDiv(product(grid) * countTiles(own), Gpu::multiprocessors * 2 / 3),
                   floorDiv(lengths.front(), own * teams / 2 + 1)),
               1);
  };
  int64_t large = mostOwnRows, sumsPerRow = 0;
  for (Value result : results)
    sumsPerRow += countOwnVectors(result) * width;
  while (large > 1 && (suits(large) == 0 || large * sumsPerRow > registersForSums))
    large /= 2;
  Dim isLarge = large == 1 ? 1 : suits(large);

  Shape blocks(grid);
  blocks.push_back(isLarge * countTiles(large) + (1 - isLarge) * countTiles(1));
  Shape block = builder.distributeBlocks(blocks, blockThreads);
  builder.preferRegistersToOccupancy();
  auto allocate = [&](int64_t height, int64_t vectors) {
    return builder.allocateShared(builder.getF32Type(), height * (vectors | 1) * width);
  };
  Buffers buffers = {allocate(large * teams, chunkVectors), allocate(columns, chunkVectors),
                     allocate(large * teams, members)};
  auto emitWith = [&](int64_t own) {
    BlockTiles tiles(builder, own, buffers);
    body(tiles, block);
  };
  builder.when(builder.isLess(0, isLarge), [&] { emitWith(large); }, [&] { emitWith(1); });
}

Value BlockTiles::combineRow(BinaryKind kind, Value vector) {
  Value total = math.combineLanes(kind, vector);
  for (int64_t distance = members / 2; distance > 0; distance /= 2)
    total = math.binary(kind, total, builder.shuffleXor(total, distance));
  return total;
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

Value BlockTiles::load(const SharedMatrix &matrix, const Dim &row, const Dim &vector) {
  Lanes lanes = builder.makeLanes(width);
  return builder.load(matrix.buffer, (row * matrix.stride + vector) * width + lanes.lane, lanes);
}

void BlockTiles::store(Value value, const SharedMatrix &matrix, const Dim &row, const Dim &vector) {
  Lanes lanes = builder.makeLanes(width);
  builder.store(value, matrix.buffer, (row * matrix.stride + vector) * width + lanes.lane, lanes);
}

void BlockTiles::stage(ArrayRef<Chunk> chunks, function_ref<void()> storeMore) {
  // A team copies 128 contiguous bytes at a time. All loads are issued before the first barrier, so
  // their latency overlaps the wait for the other warps.
  struct Copy {
    const Chunk &chunk;
    Dim row, vector;
    Value value;
  };
  SmallVector<Copy> copies;
  Value zeros = math.splat(0, width);
  for (const Chunk &chunk : chunks)
    for (int64_t firstRow = 0; firstRow < chunk.rows; firstRow += teams) {
      const HeadRows &source = chunk.source;
      ClippedVector row(builder, source.first + firstRow + team, 1, source.end);
      for (int64_t first = 0; first < chunk.vectors; first += members) {
        ClippedVector column(builder, chunk.firstVector + first + member, width,
                             getShape(source.tensor)[3]);
        Value value = ElementEmitter(builder, column.lanes)
                          .emit(source.tensor, source.getIndex(row.position, column.position));
        if (column.lanes.mask)
          value = math.select(column.lanes.mask, value, zeros);
        value = math.select(builder.createOrFold<arith::AndIOp>(row.exists, column.exists), value,
                            zeros);
        copies.push_back({chunk, firstRow + team, first + member, value});
      }
    }
  builder.synchronize();
  for (const Copy &copy : copies) {
    Dim row = copy.chunk.interleaves ? mod(copy.row, width) * members + floorDiv(copy.row, width)
                                     : copy.row;
    builder.when(builder.isLess(copy.vector, copy.chunk.vectors),
                 [&] { store(copy.value, copy.chunk.destination, row, copy.vector); });
  }
  storeMore();
  builder.synchronize();
}

//===----------------------------------------------------------------------===//
// GEMMs
//===----------------------------------------------------------------------===//

Values BlockTiles::loopIfWarpHasRows(const HeadRows &lhs, int64_t steps, ValueRange sums,
                                     function_ref<Values(Dim, Values)> step) {
  constexpr int64_t teamsPerWarp = Gpu::warpSize / members;
  Dim firstRow = lhs.first + floorDiv(team, teamsPerWarp) * teamsPerWarp * ownRows;
  return builder.branch(
      mod(lhs.end, rows) == 0 ? builder.emitBool(true) : builder.isLess(firstRow, lhs.end),
      [&] { return builder.loopCarrying(0, steps, steps, sums, step); },
      [&] { return Values(sums); });
}

Value BlockTiles::addProducts(Value sum, Value lhs, ValueRange rhs) {
  for (auto [factor, row] : llvm::zip_equal(transposeRegisters(builder, lhs), rhs))
    sum = math.multiplyAdd(builder.broadcast(factor, width), row, sum);
  return sum;
}

void BlockTiles::keep(const HeadRows &lhs) {
  int64_t vectors = countVectors(lhs.tensor);
  keepsLhs = vectors <= chunkVectors;
  if (keepsLhs)
    stage(Chunk{lhs, rows, 0, vectors, {buffers.lhs, vectors | 1}});
}

Values BlockTiles::multiplyTransposed(const HeadRows &lhs, const HeadRows &rhs) {
  int64_t chunkCount = llvm::divideCeilSigned(countVectors(lhs.tensor), chunkVectors),
          vectors = llvm::divideCeilSigned(countVectors(lhs.tensor), chunkCount);
  SharedMatrix left = {buffers.lhs, vectors | 1}, right = {buffers.rhs, vectors | 1};
  auto addStep = [&](const Dim &step, Values tile) {
    Values ofColumns = llvm::map_to_vector(llvm::seq(width), [&](int64_t column) {
      return load(right, column * members + member, step);
    });
    Values ofDepths = transposeRegisters(builder, ofColumns);
    for (int64_t own : llvm::seq(ownRows))
      tile[own] = addProducts(tile[own], load(left, getRow(own), step), ofDepths);
    return tile;
  };
  auto addChunk = [&](const Dim &number, ValueRange tile) {
    SmallVector<Chunk, 2> chunks = {
        {rhs, columns, number * vectors, vectors, right, /*interleaves=*/true}};
    if (!keepsLhs)
      chunks.push_back({lhs, rows, number * vectors, vectors, left});
    stage(chunks);
    return loopIfWarpHasRows(lhs, vectors, tile, addStep);
  };
  return builder.loopCarrying(0, chunkCount, chunkCount, Values(ownRows, math.splat(0, width)),
                              addChunk);
}

Values BlockTiles::startSums(Value result) {
  return Values(ownRows * countOwnVectors(result), math.splat(0, width));
}

Values BlockTiles::accumulate(ValueRange tile, const HeadRows &lhs, const HeadRows &rhs,
                              const Dim &slab, Values sums) {
  SharedMatrix weights = {buffers.tile, members | 1};
  auto storeTile = [&] {
    for (int64_t own : llvm::seq(ownRows))
      store(tile[own], weights, getRow(own), member);
  };
  // A member's sums are every eighth vector of the slab. A chunk has up to two of those.
  int64_t perRow = int64_t(sums.size()) / ownRows;
  for (int64_t first = 0; first < perRow; first += chunkVectors / members) {
    int64_t count = std::min(perRow - first, chunkVectors / members);
    SharedMatrix right = {buffers.rhs, (count * members) | 1};
    stage(
        Chunk{rhs, columns, slab * (slabColumns / width) + first * members, count * members, right},
        [&] {
          if (first == 0)
            storeTile();
        });
    sums = loopIfWarpHasRows(lhs, members, sums, [&](const Dim &step, Values totals) {
      Values factors = llvm::map_to_vector(
          llvm::seq(ownRows), [&](int64_t own) { return load(weights, getRow(own), step); });
      for (int64_t vector : llvm::seq(count)) {
        Values ofDepths = llvm::map_to_vector(llvm::seq(width), [&](int64_t depth) {
          return load(right, step * width + depth, vector * members + member);
        });
        for (int64_t own : llvm::seq(ownRows)) {
          Value &total = totals[own * perRow + first + vector];
          total = addProducts(total, factors[own], ofDepths);
        }
      }
      return totals;
    });
  }
  return sums;
}

void BlockTiles::forEachSum(
    ValueRange sums, const HeadRows &lhs, Value result, const Dim &slab,
    function_ref<void(int64_t, ArrayRef<Dim>, const Lanes &, Value)> store) {
  int64_t perRow = int64_t(sums.size()) / ownRows;
  for (int64_t own : llvm::seq(ownRows)) {
    ClippedVector row(builder, lhs.first + getRow(own), 1, lhs.end);
    builder.when(row.exists, [&] {
      for (int64_t vector : llvm::seq(perRow)) {
        ClippedVector column(builder, slab * (slabColumns / width) + vector * members + member,
                             width, getShape(result).back());
        builder.when(column.exists, [&] {
          store(own, lhs.getIndex(row.position, column.position), column.lanes,
                sums[own * perRow + vector]);
        });
      }
    });
  }
}

} // namespace dropforge
