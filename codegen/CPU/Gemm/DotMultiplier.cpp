#include "codegen/CPU/Gemm/DotMultiplier.h"

#include "codegen/Builder/Bits.h"

namespace dropforge {

static Type getAccumulatorType(const Gemm &gemm) {
  Builder builder(gemm.op);
  return gemm.kind.getDot() == Dot::BF16x2 ? Type(builder.getF32Type()) : builder.getI32Type();
}

DotMultiplier::DotMultiplier(KernelBuilder &builder, const Gemm &gemm)
    : TileMultiplier(builder, gemm, getAccumulatorType(gemm)), stepDepth(gemm.kind.getStepDepth()),
      depth(gemm.getDepth().getConstantTerm()), outliers(builder, gemm.outliers, depth, nr) {}

void DotMultiplier::beginRowTile(const Dim &batch, const Range &rows, int64_t mr,
                                 Value hasManyRows) {
  if (gemm.segments != 1 || depth % stepDepth != 0 || gemm.kind.getDot() == Dot::I16x2)
    copyRows(batch, rows, mr);
  if (gemm.outliers.empty())
    return;
  builder.when(hasManyRows, [&] {
    outliers.transposeRows(llvm::map_to_vector(llvm::seq(mr), [&](int64_t slot) {
      // The tile may be one row short of MR.
      Dim row = slot + 1 < mr ? rows.begin + slot : builder.let(rows.end - 1);
      return locateRow(batch, rows.begin, row);
    }));
  });
}

void DotMultiplier::copyRows(const Dim &batch, const Range &rows, int64_t mr) {
  Type type = builder.getIntegerType(32 / stepDepth);
  int64_t bytes = getElementBytes(type);
  // An odd number of cache lines keeps the rows out of each other's sets.
  rowStride =
      (llvm::divideCeilSigned(depth * bytes, bufferAlignment) | 1) * bufferAlignment / bytes;
  copiedRows = builder.allocateStack(type, mr * rowStride);
  builder.loop(0, rows.getSize(), mr, [&](const Dim &slot) {
    // The last word may reach past K. Its weights are zero there, but would not cancel a NaN.
    if (int64_t unused = llvm::offsetToAlignment(depth, llvm::Align(stepDepth)); unused > 0) {
      Lanes lanes = builder.makeLanes(unused);
      builder.store(Arithmetic(builder, type).splat(0, unused), copiedRows,
                    slot * rowStride + depth + lanes.lane, lanes);
    }
    builder.loop(0, gemm.segments, gemm.segments, [&](const Dim &segment) {
      MicroKernel::RowReader read = gemm.locateSegment(batch, rows.begin + slot, segment);
      builder.loopVectors(gemm.segmentLength, builder.target.vectorBytes / bytes,
                          [&](const Dim &k, const Lanes &lanes) {
                            builder.store(
                                widenIfNeeded(read(k, lanes), gemm.op->getOperand(0)), copiedRows,
                                slot * rowStride + segment * gemm.segmentLength + k, lanes);
                          });
    });
  });
}

void DotMultiplier::multiply(const Tile &tile) {
  SmallVector<MicroKernel::RowReader> rows = locateRows(tile);
  auto rowCount = int64_t(rows.size());
  microKernel.emit(rowCount, tile.sums, nullptr, [&](Values initial) {
    if (!gemm.outliers.empty() && !tile.hasFewRows)
      initial = outliers.multiply(tile.panel, rowCount, microKernel.getLanes().count);
    return accumulate(tile, rows, 0, llvm::divideCeilSigned(depth, stepDepth), initial);
  });
  if (!gemm.outliers.empty() && tile.hasFewRows)
    outliers.addToFewRows(tile.panel, rows, tile.sums);
}

SmallVector<MicroKernel::RowReader> DotMultiplier::locateRows(const Tile &tile) {
  return llvm::map_to_vector(
      tile.rows, [&](const Dim &row) { return locateRow(tile.batch, tile.firstRow, row); });
}

MicroKernel::RowReader DotMultiplier::locateRow(const Dim &batch, const Dim &firstRow,
                                                const Dim &row) {
  if (!copiedRows)
    return gemm.locateSegment(batch, row, 0);
  return [this, start = (row - firstRow) * rowStride](const Dim &k, const Lanes &lanes) {
    return builder.load(copiedRows, start + k, lanes);
  };
}

Values DotMultiplier::accumulate(const Tile &tile, ArrayRef<MicroKernel::RowReader> rows,
                                 const Dim &first, int64_t count, Values accumulators) {
  auto readA = llvm::map_to_vector(rows, [&](const auto &read) -> MicroKernel::RowReader {
    return [&](const Dim &step, const Lanes &lanes) {
      Lanes word = builder.makeLanes(stepDepth);
      return builder.broadcast(toWords(builder, read((first + step) * stepDepth + word.lane, word)),
                               lanes.count);
    };
  });
  auto readRowOfB = [&](const Dim &step, const Dim &column, const Lanes &lanes) {
    return readB(tile, first + step, column - lanes.lane, lanes.count);
  };
  auto prefetch = [&](const Dim &step) {
    tile.prefetch(countElements((first + step) * stepDepth));
  };
  return microKernel.accumulate({readA, readRowOfB, 0, count, count, prefetch},
                                std::move(accumulators));
}

Value DotMultiplier::readB(const Tile &tile, const Dim &step, const Dim &column, int64_t lanes) {
  int64_t elements = packing.getColumnElements(), stepsPerRow = packing.depth / stepDepth;
  Lanes all = builder.makeLanes(lanes * elements);
  Dim offset =
      tile.panel * getPanelElements() + (floorDiv(step, stepsPerRow) * nr + column) * elements;
  Value words = toWords(builder, widenIfNeeded(builder.load(packedB, offset + all.lane, all),
                                               gemm.op->getOperand(1)));
  if (stepsPerRow == 1)
    return words;
  // Each byte has one field for each step of the row.
  int64_t bits = gemm.kind.getBits();
  Value shift =
      Arithmetic(builder, builder.getI32Type())
          .fromIndices(builder.emit(mod(step, stepsPerRow) * bits, builder.makeLanes(lanes)));
  return (Bits(builder, words) >> shift) & (0x01010101 * llvm::maxUIntN(bits));
}

Value DotMultiplier::widenIfNeeded(Value vector, Value source) const {
  if (gemm.kind.getDot() != Dot::I16x2)
    return vector;
  return Arithmetic(builder, getElementType(source)).cast(vector, builder.getI16Type());
}

} // namespace dropforge
