#include "codegen/CUDA/Transpose.h"

#include "codegen/Builder/ElementEmitter.h"
#include "codegen/Schedules/TransposedMatrices.h"

namespace dropforge {
namespace {

class TiledTranspose {
public:
  TiledTranspose(GpuBuilder &builder, ArrayRef<TransposeOp> transposes)
      : builder(builder), transposes(transposes),
        matrices(TransposedMatrices::of(transposes.front())),
        rows(matrices.getLength(matrices.rows)), columns(matrices.getLength(matrices.columns)),
        side(builder.chooseWidth() == 8 && transposes.size() == 1 &&
                     getElementBytes(transposes.front()->getResultTypes()[0]) <= 4
                 ? 64
                 : 32) {}

  void emit() {
    Shape grid = {product(matrices.getBatches()), ceilDiv(rows, side), ceilDiv(columns, side)};
    Dim block = builder.distributeBlocks(product(grid), 4 * side)[0];
    for (TransposeOp transpose : transposes)
      tiles.push_back(builder.allocateShared(getTileType(transpose), side * (side + 1)));
    builder.narrowIndicesIn([&] {
      Shape position = builder.unravel(block, grid);
      batch = builder.unravel(position[0], matrices.getBatches());
      firstRow = position[1] * side;
      firstColumn = position[2] * side;
      fillTiles();
      builder.synchronize();
      storeResults();
    });
  }

private:
  /// Booleans have no type of their own in memory.
  Type getTileType(Value tensor) const {
    return isBool(tensor.getType()) ? builder.getI8Type()
                                    : Arithmetic(builder, getElementType(tensor)).getRegisterType();
  }
  /// Each row of a tile has one spare element, so that a column lies in different banks.
  Dim getTileOffset(const Dim &row, const Dim &column) const { return row * (side + 1) + column; }

  /// A thread's vectors, all at one place `along` the lines of the tile.
  struct Share {
    Lanes lanes;
    Dim along;
    GpuBuilder::Stride lines;
  };

  /// Calls `body` in the threads that are inside the matrix. Its lines have `length` elements, of
  /// which the tile starts at `start`, and `linesLeft` of them are not before the tile.
  void shareTile(const Dim &start, const Dim &length, const Dim &linesLeft, bool hasWholeTiles,
                 function_ref<void(const Share &, int64_t batchSize)> body) {
    Lanes lanes = builder.makeLanes(builder.chooseWidth(length));
    int64_t threadsPerLine = side / lanes.count, step = builder.getBlockThreads() / threadsPerLine;
    Shape own = builder.unravel(builder.getThread(), {step, threadsPerLine});
    Dim lines = hasWholeTiles ? Dim(side) : min(builder.let(linesLeft), side);
    builder.when(builder.isLess(start + own[1] * lanes.count, length), [&] {
      body({lanes, own[1] * lanes.count + lanes.lane, {own[0], step, lines}}, side / step);
    });
  }

  void fillTiles() {
    shareTile(firstRow, rows, columns - firstColumn, mod(columns, side) == 0,
              [&](const Share &share, int64_t batchSize) {
                auto compute = [&](const Dim &column) {
                  ElementEmitter elements(builder, share.lanes);
                  Shape index =
                      matrices.getIndex(batch, firstRow + share.along, firstColumn + column);
                  return llvm::map_to_vector(transposes, [&](TransposeOp op) -> Value {
                    Value vector = elements.emit(op, index);
                    return isBool(op.getType())
                               ? Arithmetic(builder, getElementType(op)).toStorage(vector)
                               : vector;
                  });
                };
                auto keep = [&](const Dim &column, ValueRange vectors, ValueRange) {
                  for (auto [vector, tile] : llvm::zip_equal(vectors, tiles))
                    builder.store(vector, tile, getTileOffset(column, share.along), share.lanes);
                  return Values();
                };
                builder.emitBatch(share.lines, batchSize, compute, keep);
              });
  }

  void storeResults() {
    shareTile(firstColumn, columns, rows - firstRow, mod(rows, side) == 0,
              [&](const Share &share, int64_t batchSize) {
                auto getIndex = [&](const Dim &row) {
                  return matrices.getIndex(batch, firstRow + row, firstColumn + share.along);
                };
                auto compute = [&](const Dim &row) {
                  ElementEmitter elements(builder, share.lanes);
                  for (auto [transpose, tile] : llvm::zip_equal(transposes, tiles)) {
                    Value tensor = transpose->getResult(0),
                          vector = builder.load(tile, getTileOffset(share.along, row), share.lanes);
                    elements.define(
                        tensor,
                        isBool(tensor.getType())
                            ? Arithmetic(builder, getElementType(tensor)).fromStorage(vector)
                            : vector);
                  }
                  return elements.computeResults(getIndex(row), matrices.shape);
                };
                auto store = [&](const Dim &row, ValueRange results, ValueRange) {
                  ElementEmitter(builder, share.lanes)
                      .store(results, linearize(getIndex(row), matrices.shape));
                  return Values();
                };
                builder.emitBatch(share.lines, batchSize, compute, store);
              });
  }

  GpuBuilder &builder;
  ArrayRef<TransposeOp> transposes;
  TransposedMatrices matrices;
  Dim rows, columns;
  int64_t side; ///< Of a tile. A line of it has 128 bytes in memory.
  Values tiles;
  Shape batch;
  Dim firstRow, firstColumn;
};

} // namespace

bool tryScheduleTranspose(GpuBuilder &builder) {
  // With few rows or columns, as in an image of three channels, most of a tile would be empty, and
  // the threads of a warp touch few lines of memory anyway.
  constexpr int64_t shortestSide = 16;
  SmallVector<TransposeOp> tiled = findTiledTransposes(builder, shortestSide);
  if (tiled.empty())
    return false;
  TiledTranspose(builder, tiled).emit();
  return true;
}

} // namespace dropforge
