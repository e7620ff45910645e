#include "codegen/CPU/Gemm/OutlierProducts.h"

#include "codegen/Builder/Bits.h"

namespace dropforge {
namespace {

/// The bytes of a row that are transposed at a time.
constexpr int64_t vectorBytes = 32;

Value takeLanes(KernelBuilder &builder, Value x, Value y, int64_t first, int64_t count) {
  return vector::ShuffleOp::create(builder, x, y, llvm::to_vector(llvm::seq(first, first + count)));
}

/// Transposes 8 vectors of 256 bits, and gives the result in 16 consecutive pieces. Each shuffle
/// stays within the halves of a vector, as x86's fast ones do.
Values transpose(KernelBuilder &builder, Values rows) {
  int64_t lanes = getLaneCount(rows[0]), half = lanes / 2;
  for (int round = 0; round < 3; ++round) {
    Values zipped;
    for (size_t row : llvm::seq(4))
      for (int64_t first : {int64_t(0), half / 2})
        zipped.push_back(vector::ShuffleOp::create(
            builder, rows[row], rows[row + 4],
            llvm::map_to_vector(llvm::seq(lanes), [&](int64_t lane) {
              return lane % 2 * lanes + lane / half * half + first + lane % half / 2;
            })));
    rows = zipped;
  }
  Values pieces;
  for (int64_t first : {int64_t(0), half})
    for (Value row : rows)
      pieces.push_back(takeLanes(builder, row, row, first, half));
  return pieces;
}

/// Joins vectors of one length into one.
Value concatenate(KernelBuilder &builder, ArrayRef<Value> pieces) {
  if (pieces.size() == 1)
    return pieces[0];
  Value low = concatenate(builder, pieces.take_front(pieces.size() / 2));
  return takeLanes(builder, low, concatenate(builder, pieces.drop_front(pieces.size() / 2)), 0,
                   2 * getLaneCount(low));
}

} // namespace

void OutlierProducts::transposeRows(ArrayRef<MicroKernel::RowReader> rows) {
  transposed = builder.allocateStack(builder.getI8Type(),
                                     int64_t(llvm::alignTo(depth, vectorBytes)) * maxRows);
  Value zeros = Arithmetic(builder, builder.getI8Type()).splat(0, vectorBytes);
  builder.loopVectors(depth, vectorBytes, [&](const Dim &k, const Lanes &lanes) {
    Values vectors(maxRows, zeros);
    for (auto [vector, read] : llvm::zip(vectors, rows))
      vector = builder.createOrFold<vector::InsertStridedSliceOp>(
          read(k, lanes), zeros, ArrayRef<int64_t>{0}, ArrayRef<int64_t>{1});
    Lanes half = builder.makeLanes(vectorBytes / 2);
    for (auto [number, piece] : llvm::enumerate(transpose(builder, vectors)))
      builder.store(piece, transposed,
                    (k - lanes.lane) * maxRows + int64_t(number) * half.count + half.lane, half);
  });
}

Values OutlierProducts::multiply(const Dim &panel, int64_t rowCount, int64_t lanes) {
  Type i32 = builder.getI32Type();
  // The columns are transposed in squares.
  auto columns = int64_t(llvm::alignTo(nr, maxRows));
  Value sums = builder.allocateStack(i32, columns * maxRows);
  Lanes rows = builder.makeLanes(maxRows);
  auto locate = [&](const Dim &column) { return column * maxRows + rows.lane; };
  for (int64_t column : llvm::seq(columns))
    builder.store(Arithmetic(builder, i32).splat(0, maxRows), sums, locate(column), rows);
  forEachEntry(panel, [&](const Dim &position, const Dim &k, const Dim &column) {
    // Only the low byte of each word of `a` is not zero, so the entry can stand for its weight.
    Value a = Bits(builder, builder.load(transposed, locate(k), rows)).to<arith::ExtUIOp>(i32);
    DotProduct product(builder, Dot::U8I8x2);
    Value pairs = product.accumulate(
        a, builder.load(builder.getBuffer(outliers[1]), position, rows), nullptr);
    builder.store(product.widen(pairs, builder.load(sums, locate(column), rows)), sums,
                  locate(column), rows);
  });

  // Each piece is four columns of one row.
  SmallVector<Values> byRow(maxRows);
  for (int64_t first = 0; first < columns; first += maxRows) {
    auto square = llvm::map_to_vector(llvm::seq(first, first + maxRows), [&](int64_t column) {
      return builder.load(sums, locate(column), rows);
    });
    for (auto [number, piece] : llvm::enumerate(transpose(builder, square)))
      byRow[number / 2].push_back(piece);
  }
  Values accumulators;
  for (ArrayRef<Value> pieces : ArrayRef(byRow).take_front(rowCount))
    for (int64_t column = 0; column < nr; column += lanes)
      accumulators.push_back(concatenate(builder, pieces.slice(column / 4, lanes / 4)));
  return accumulators;
}

void OutlierProducts::addToFewRows(const Dim &panel, ArrayRef<MicroKernel::RowReader> rows,
                                   const MicroKernel::Destination &sums) {
  Type i32 = builder.getI32Type();
  forEachEntry(panel, [&](const Dim &position, const Dim &k, const Dim &column) {
    Value weight = Bits(builder, builder.load(builder.getBuffer(outliers[1]), position, Lanes()))
                       .to<arith::TruncIOp>(builder.getI8Type())
                       .to<arith::ExtSIOp>(i32);
    for (auto [number, read] : llvm::enumerate(rows)) {
      Dim offset = sums.offset + int64_t(number) * sums.rowStride + column;
      Value a = Bits(builder, read(k, Lanes())).to<arith::ExtUIOp>(i32);
      builder.store(Arithmetic(builder, i32)
                        .multiplyAdd(a, weight, builder.load(sums.buffer, offset, Lanes())),
                    sums.buffer, offset, Lanes());
    }
  });
}

void OutlierProducts::forEachEntry(const Dim &panel,
                                   function_ref<void(const Dim &, const Dim &, const Dim &)> body) {
  Dim length = getElementCount(outliers[1]);
  auto load = [&](size_t list, const Dim &position) {
    return Bits(builder, builder.load(builder.getBuffer(outliers[list]), position, Lanes()));
  };
  auto bind = [&](Value number, const Dim &extent) {
    Value scalar = vector::ExtractOp::create(builder, number, 0);
    return builder.bind(arith::IndexCastUIOp::create(builder, builder.getIndexType(), scalar),
                        extent);
  };
  Dim begin = bind(load(0, panel), length + 1), end = bind(load(0, panel + 1), length + 1);
  builder.loop(begin, end, length, [&](const Dim &position) {
    Bits entry = load(1, position);
    Dim k = bind(entry >> Outlier::depthShift, depth);
    body(position, k, bind((entry >> Outlier::columnShift) & 0xff, nr));
  });
}

} // namespace dropforge
