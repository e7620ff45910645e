#include "codegen/CPU/Attention/AttentionTiles.h"

#include "codegen/CPU/Shuffles.h"

#include "codegen/Builder/Bits.h"
#include "codegen/Builder/ElementEmitter.h"
#include "codegen/Builder/IndexMaps.h"
#include "codegen/CPU/RowVectors.h"

#include <numbers>

namespace dropforge {

AttentionTiles::AttentionTiles(KernelBuilder &builder)
    : builder(builder), math(builder, builder.getF32Type()),
      width(builder.target.getLanes(builder.getF32Type())),
      tileVectors(std::max<int64_t>(builder.target.vectorRegisters / 8, 1)),
      tileRows(builder.target.getTileRows(tileVectors)) {}

StackMatrix AttentionTiles::allocate(int64_t rows, int64_t columns) {
  auto stride = int64_t(llvm::alignTo(columns, width));
  return {builder.allocateStack(builder.getF32Type(), rows * stride), stride};
}

StackMatrix AttentionTiles::allocateScores(int64_t rows, int64_t keys) {
  // Rows that are a power of two apart would compete for a few sets of the cache.
  return allocate(rows, keys + bufferAlignment / int64_t(sizeof(float)));
}

Value AttentionTiles::allocatePacked(int64_t keys, int64_t size) {
  return builder.allocateStack(builder.getF32Type(), keys * size);
}

int64_t AttentionTiles::chooseKeysPerBlock(int64_t bytesPerKey) const {
  // With more keys than this, a tile's scores would crowd the first-level cache.
  constexpr int64_t mostKeys = 512;
  int64_t fitting = builder.target.l2Bytes / 4 / bytesPerKey, step = tileVectors * width;
  return std::clamp(fitting / step * step, step, mostKeys);
}

Value AttentionTiles::read(const Head &head, const Dim &position, const Dim &column,
                           const Lanes &lanes) {
  return ElementEmitter(builder, lanes).emit(head.tensor, head.getIndex(position, column));
}

Value AttentionTiles::padToWidth(Value vector) {
  return padLanes(builder, math, BinaryKind::Add, vector, {getLaneCount(vector)}, width);
}

void AttentionTiles::copyRow(const Head &head, const Dim &position, const StackMatrix &matrix,
                             double factor) {
  builder.loopVectors(head.getSize(), width, [&](const Dim &column, const Lanes &lanes) {
    Value vector = padToWidth(read(head, position, column, lanes));
    Lanes whole = builder.makeLanes(width);
    store(math.mul(vector, math.splat(factor, width)), matrix, 0, column - lanes.lane + whole.lane,
          whole);
  });
}

void AttentionTiles::copyRows(const Head &head, const Dim &first, const Dim &count,
                              const StackMatrix &matrix) {
  builder.loop(0, count, count, [&](const Dim &row) {
    prefetch(head, first + row + prefetchedRows);
    copyRow(head, first + row, matrix.from(row));
  });
}

void AttentionTiles::clearRows(const StackMatrix &matrix, const Dim &count) {
  builder.loopVectors(count * matrix.stride, width, [&](const Dim &position, const Lanes &lanes) {
    store(math.splat(0, width), matrix, 0, position, lanes);
  });
}

Value AttentionTiles::sumEach(Values vectors) {
  // Each round adds neighbouring lanes, and so fits the partial sums of two vectors in one.
  for (; vectors.size() > 1; vectors.truncate(vectors.size() / 2))
    for (size_t pair = 0; pair < vectors.size() / 2; ++pair) {
      Value lhs = vectors[2 * pair], rhs = vectors[2 * pair + 1];
      Value even = deinterleave(builder, lhs, rhs, 0);
      vectors[pair] = math.add(even, deinterleave(builder, lhs, rhs, 1));
    }
  return vectors[0];
}

void AttentionTiles::withKeys(const Head &head, const Dim &firstKey,
                              function_ref<void(ArrayRef<Dim>)> body) {
  Dim count = getShape(head.tensor)[1], first = builder.let(firstKey);
  auto listKeys = [&](bool isWhole) {
    return llvm::map_to_vector(llvm::seq(width), [&](int64_t lane) {
      return isWhole ? first + lane : builder.let(min(first + lane, count - 1));
    });
  };
  builder.when(
      mod(count, width) == 0 ? builder.emitBool(true) : builder.isLess(first + width - 1, count),
      [&] { body(listKeys(true)); }, [&] { body(listKeys(false)); });
}

void AttentionTiles::pack(const Head &head, const Range &vectors, Value packed) {
  int64_t size = head.getSize();
  Dim count = builder.let(vectors.getSize());
  builder.loop(0, count, count, [&](const Dim &vector) {
    builder.loop(0, width, width, [&](const Dim &lane) {
      prefetch(head, (vectors.begin + vector) * width + lane + prefetchedRows);
    });
    withKeys(head, (vectors.begin + vector) * width, [&](ArrayRef<Dim> keys) {
      builder.loopVectors(size, width, [&](const Dim &column, const Lanes &lanes) {
        Values columns = transposeVectors(builder, llvm::map_to_vector(keys, [&](const Dim &key) {
                                            return padToWidth(read(head, key, column, lanes));
                                          }));
        Lanes whole = builder.makeLanes(width);
        for (int64_t step : llvm::seq(lanes.count))
          builder.store(columns[step], packed,
                        (vector * size + column - lanes.lane + step) * width + whole.lane, whole);
      });
    });
  });
}

void AttentionTiles::prefetch(const Head &head, const Dim &position) {
  Value tensor = head.tensor;
  Shape index = head.getIndex(position, 0);
  for (; !builder.getBuffer(tensor); tensor = tensor.getDefiningOp()->getOperand(0)) {
    // Only views and casts lie between a head and its buffer, unless the head is one number.
    if (tensor.getDefiningOp()->getNumOperands() == 0)
      return;
    index = getSourceIndex(tensor.getDefiningOp(), index).value_or(index);
  }
  Dim offset = linearize(index, getShape(tensor));
  int64_t perLine = bufferAlignment / getElementBytes(tensor.getType());
  for (int64_t column = 0; column < head.getSize(); column += perLine)
    builder.prefetch(builder.getBuffer(tensor), offset + column);
}

Value AttentionTiles::exponentiate(Value score, Value greatest) {
  // This is the method of ExpandMath.cpp in base 2, less what only a positive or a very negative
  // argument needs. For small heads, the difference is about 3% of the kernel's time.
  constexpr int lowestPower = -100, exponentBias = 127;
  auto number = [&](double value) { return math.splat(value, getLaneCount(score)); };
  Value x = math.binary(BinaryKind::Max, math.sub(score, greatest),
                        number(lowestPower * std::numbers::ln2));
  Value log2e = number(std::numbers::log2e), offset = number(0x1.8p23 - lowestPower);
  Value sum = math.multiplyAdd(x, log2e, offset);
  Value fraction = math.multiplyAdd(x, log2e, math.sub(offset, sum));
  // The exponent field is 0 at the lowest power, and the polynomial's factor makes up for that
  // shift.
  Value power = (Bits(builder, sum).to<arith::BitcastOp>(builder.getI32Type()) << 23)
                    .to<arith::BitcastOp>(builder.getF32Type());
  // A minimax polynomial for 2^x on [-1/2, 1/2], with an error of 1e-7.
  constexpr std::array coefficients = {0.00132647272, 0.00967151281, 0.0555073374,
                                       0.240222421,   0.693146978,   1.0};
  auto getCoefficient = [&](double value) {
    return number(std::ldexp(value, exponentBias + lowestPower));
  };
  Value total = getCoefficient(coefficients[0]);
  for (double coefficient : llvm::drop_begin(coefficients))
    total = math.multiplyAdd(total, fraction, getCoefficient(coefficient));
  return math.mul(total, power);
}

/// A reader of each of `rows` rows of `matrix`, for the microkernel.
static SmallVector<MicroKernel::RowReader> readRows(AttentionTiles::Reader matrix, int64_t rows) {
  return llvm::map_to_vector(llvm::seq(rows), [&](int64_t row) -> MicroKernel::RowReader {
    return [=](const Dim &k, const Lanes &lanes) { return matrix(row, k, lanes); };
  });
}

void AttentionTiles::multiplyByPacked(const StackMatrix &lhs, int64_t rows, Value packed,
                                      int64_t size, const Range &vectors,
                                      const StackMatrix &products) {
  auto readLhs = std::bind_front(&AttentionTiles::load, this, lhs);
  auto multiply = [&](const Dim &first, int64_t count) {
    auto readRhs = [&](const Dim &k, const Dim &column, const Lanes &lanes) {
      Dim vector = first + floorDiv(column, width);
      return builder.load(packed, (vector * size + k) * width + lanes.lane, lanes);
    };
    MicroKernel kernel(builder, builder.getF32Type(), count * width);
    kernel.emit(rows, {products.buffer, products.at(0, first * width), products.stride}, nullptr,
                [&](const Values &zeros) {
                  return kernel.accumulate({readRows(readLhs, rows), readRhs, 0, size, size},
                                           zeros);
                });
  };
  Dim tiles = builder.let(floorDiv(builder.let(vectors.getSize()), tileVectors));
  builder.loop(0, tiles, tiles,
               [&](const Dim &tile) { multiply(vectors.begin + tile * tileVectors, tileVectors); });
  builder.loop(vectors.begin + tiles * tileVectors, vectors.end, vectors.end,
               [&](const Dim &vector) { multiply(vector, 1); });
}

void AttentionTiles::multiplyInPlace(const StackMatrix &lhs, int64_t rows, const Head &head,
                                     const Dim &firstKey, const StackMatrix &products,
                                     const Head &values) {
  // Each dot product first becomes a vector of partial sums, with its lanes along the head.
  StackMatrix partials = allocate(rows * width, width);
  Lanes whole = builder.makeLanes(width);
  builder.loop(0, width, width, [&](const Dim &number) {
    Dim key = builder.let(min(firstKey + number, getShape(head.tensor)[1] - 1));
    prefetch(head, key + prefetchedRows);
    prefetch(values, key);
    auto addColumns = [&](const Dim &column, const Lanes &lanes, Values sums) {
      Value vector = padToWidth(read(head, key, column, lanes));
      for (int64_t row : llvm::seq(rows))
        sums[row] = math.multiplyAdd(padToWidth(load(lhs, row, column, lanes)), vector, sums[row]);
      return sums;
    };
    Values sums = builder.loopVectorsCarrying(head.getSize(), width,
                                              Values(rows, math.splat(0, width)), addColumns);
    for (int64_t row : llvm::seq(rows))
      store(sums[row], partials, row * width + number, whole.lane, whole);
  });
  builder.loop(0, rows, rows, [&](const Dim &row) {
    Values vectors = llvm::map_to_vector(llvm::seq(width), [&](int64_t number) {
      return load(partials, row * width + number, whole.lane, whole);
    });
    store(sumEach(vectors), products, row, whole.lane, whole);
  });
}

void AttentionTiles::accumulate(Reader lhs, int64_t rows, Reader rhs, int64_t columns,
                                const Range &depth, const StackMatrix &sums) {
  auto multiply = [&](const Dim &first, int64_t count) {
    auto readRhs = [&](const Dim &k, const Dim &column, const Lanes &lanes) {
      return rhs(k, first + column, lanes);
    };
    MicroKernel kernel(builder, builder.getF32Type(), count);
    kernel.emit(rows, {sums.buffer, sums.at(0, first), sums.stride}, builder.emitBool(true),
                [&](const Values &zeros) {
                  return kernel.accumulate(
                      {readRows(lhs, rows), readRhs, depth.begin, depth.end, depth.end}, zeros);
                });
  };
  // Whole register tiles come first, then whole vectors, and then the remaining columns.
  int64_t tileWidth = tileVectors * width, tiles = columns / tileWidth;
  builder.loop(0, tiles, tiles, [&](const Dim &tile) { multiply(tile * tileWidth, tileWidth); });
  if (int64_t count = columns % tileWidth / width * width; count > 0)
    multiply(tiles * tileWidth, count);
  if (int64_t count = columns % width; count > 0)
    multiply(columns - count, count);
}

void AttentionTiles::accumulate(Reader lhs, int64_t rows, const StackMatrix &rhs,
                                const Range &depth, const StackMatrix &sums) {
  accumulate(lhs, rows, std::bind_front(&AttentionTiles::load, this, rhs), rhs.stride, depth, sums);
}

} // namespace dropforge
