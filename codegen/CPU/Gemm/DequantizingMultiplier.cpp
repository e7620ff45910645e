// Register tiles of a `df.block_matmul` whose left operand is floats.
//
// In general each weight is dequantised, and then multiplied as any float is. That takes five
// instructions for a vector of 4-bit weights, which is too slow to keep up with memory if only a
// row or two share the work. Those get a kernel of three: a mask, a conversion and a multiply-add.
//
// - A code is masked where it lies in its word, without a shift. The row of A is divided by the
//   matching powers of two beforehand.
// - The scale and the zero point apply once to a whole block:
//
//     sum(a * (b - zero) * scale)  =  scale * (sum(a * b)  -  zero * sum(a))

#include "codegen/Builder/Bits.h"
#include "codegen/CPU/Gemm/BlockMatMul.h"

namespace dropforge {
namespace {

class DequantizingMultiplier final : public FmaMultiplier {
public:
  DequantizingMultiplier(KernelBuilder &builder, const Gemm &gemm)
      : FmaMultiplier(builder, gemm), op(cast<BlockMatMulOp>(gemm.op)),
        math(builder, builder.getF32Type()), integers(builder, builder.getI32Type()),
        lanes(microKernel.getLanes()), depth(gemm.getDepth().getConstantTerm()),
        block(int64_t(op.getBlock())) {}

  void multiply(const Tile &tile) override {
    if (!tile.hasFewRows || packing.depth == 1 || block % packing.depth != 0 ||
        depth % packing.depth != 0 || depth > maxDotDepth)
      return FmaMultiplier::multiply(tile);
    // Nothing is unpacked, so the first KC block may as well cover all of K.
    builder.when(builder.isLess(tile.kcBlock.number, 1), [&] { multiplyFewRows(tile); });
  }

  Value readB(const Dim &panel, const Dim &k, const Dim &column, const Lanes &vector) override {
    Value code;
    if (packing.depth == 1) {
      code = FmaMultiplier::readB(panel, k, column, vector);
    } else {
      Bits words = readWords(panel, floorDiv(k, packing.depth), column - vector.lane);
      Value shift = integers.fromIndices(builder.emit(getShift(k), vector));
      code = integers.cast((words >> shift) & getCodeMask(), builder.getF32Type());
    }
    // The last row of a micro-panel may reach past K, and past the last block.
    Shape index = {panel, floorDiv(block % packing.depth == 0 ? k : min(k, depth - 1), block),
                   column};
    Value centered = math.sub(code, readParameter(builder, op.getZero(), index, vector));
    return math.mul(centered, readParameter(builder, op.getScale(), index, vector));
  }

private:
  /// The words of one row of a micro-panel, for a vector of columns from `column` on.
  Bits readWords(const Dim &panel, const Dim &row, const Dim &column) {
    Lanes bytes = builder.makeLanes(4 * lanes.count);
    Dim offset = panel * getPanelElements() + 4 * (row * nr + column);
    return {builder, toWords(builder, builder.load(packedB, offset + bytes.lane, bytes))};
  }
  /// The position in its word of the code for `k`.
  Dim getShift(const Dim &k) const {
    return 8 * mod(k, 4) + gemm.kind.getBits() * floorDiv(mod(k, packing.depth), 4);
  }
  uint64_t getCodeMask() const { return llvm::maxUIntN(gemm.kind.getBits()); }

  /// A row of A, and where `dividedRows` has its copy.
  struct Row {
    MicroKernel::RowReader read;
    Dim start;
  };

  void multiplyFewRows(const Tile &tile) {
    dividedRows = builder.allocateStack(builder.getF32Type(), int64_t(tile.rows.size()) * depth);
    SmallVector<Row> rows;
    for (auto [number, row] : llvm::enumerate(tile.rows))
      divideRow(rows.emplace_back(gemm.locateSegment(tile.batch, row, 0), int64_t(number) * depth));
    int64_t blocks = llvm::divideCeilSigned(depth, block);
    microKernel.emit(int64_t(rows.size()), tile.sums, nullptr, [&](const Values &zeros) {
      return builder.loopCarrying(0, blocks, blocks, zeros,
                                  [&](const Dim &number, ValueRange totals) {
                                    return addBlock(tile, rows, number, totals);
                                  });
    });
  }

  void divideRow(const Row &row) {
    auto factors = llvm::map_to_vector(llvm::seq(packing.depth), [&](int64_t field) {
      return std::ldexp(1.0F, -int(getShift(field).getConstantTerm() % halfWord));
    });
    Value divisors = arith::ConstantOp::create(builder, builder.getF32VectorAttr(factors));
    builder.loopVectors(depth, packing.depth, [&](const Dim &k, const Lanes &fields) {
      builder.store(math.mul(row.read(k, fields), divisors), dividedRows, row.start + k, fields);
    });
  }

  /// Adds the products of block `number` to `totals`.
  Values addBlock(const Tile &tile, ArrayRef<Row> rows, const Dim &number, Values totals) {
    prefetchParameters(builder, op, tile.panel, number);
    // A single row alternates between two sets of accumulators, to hide the multiply-add's latency.
    size_t sets = rows.size() == 1 ? 2 : 1, count = totals.size();
    Values initial(sets * count, math.splat(0, lanes.count));
    initial.append(rows.size(), math.splat(0, packing.depth));
    int64_t perBlock = block / packing.depth, all = depth / packing.depth;
    Dim length =
        depth % block == 0 ? perBlock : builder.let(min(all - number * perBlock, perBlock));
    Values sums =
        builder.loopCarrying(0, length, perBlock, initial, [&](const Dim &row, ValueRange carried) {
          Dim panelRow = number * perBlock + row;
          tile.prefetch(countElements(panelRow * packing.depth));
          return addWords(tile.panel, rows, panelRow, sets, carried);
        });

    for (auto [at, total] : llvm::enumerate(totals)) {
      size_t vectors = count / rows.size();
      Shape index = {tile.panel, number, int64_t(at % vectors) * lanes.count + lanes.lane};
      Value sumOfA = math.combineLanes(BinaryKind::Add, sums[sets * count + at / vectors]);
      Value zero = math.unary(UnaryKind::Neg, readParameter(builder, op.getZero(), index, lanes));
      Value sum = sets == 1 ? sums[at] : math.add(sums[at], sums[count + at]);
      sum = math.multiplyAdd(zero, builder.broadcast(sumOfA, lanes.count), sum);
      total = math.multiplyAdd(sum, readParameter(builder, op.getScale(), index, lanes), total);
    }
    return totals;
  }

  /// Multiplies one row of the micro-panel. `sums` has the `sets` of accumulators, and then a
  /// running sum of each row of A.
  Values addWords(const Dim &panel, ArrayRef<Row> rows, const Dim &panelRow, size_t sets,
                  Values sums) {
    size_t vectors = nr / lanes.count, count = rows.size() * vectors;
    Dim first = panelRow * packing.depth;
    for (size_t vector : llvm::seq(vectors)) {
      Bits low = readWords(panel, panelRow, int64_t(vector) * lanes.count), high = low >> halfWord;
      for (int64_t field : llvm::seq(packing.depth)) {
        int64_t shift = getShift(field).getConstantTerm();
        Value code =
            integers.cast((shift < halfWord ? low : high) & (getCodeMask() << shift % halfWord),
                          builder.getF32Type());
        for (auto [number, row] : llvm::enumerate(rows)) {
          Value &sum = sums[field % sets * count + number * vectors + vector];
          sum = math.multiplyAdd(builder.load(dividedRows, row.start + first + field, lanes), code,
                                 sum);
        }
      }
    }
    Lanes fields = builder.makeLanes(packing.depth);
    for (auto [sum, row] : llvm::zip(llvm::drop_begin(sums, sets * count), rows))
      sum = math.add(sum, row.read(first + fields.lane, fields));
    return sums;
  }

  /// The upper half of a word is shifted down first, so that no code meets the sign bit, and
  /// dividing A stays far from underflow.
  static constexpr int64_t halfWord = 16;

  BlockMatMulOp op;
  Arithmetic math, integers;
  const Lanes &lanes;
  int64_t depth, block;
  Value dividedRows; ///< `[rows, K]` on the stack.
};

} // namespace

std::unique_ptr<FmaMultiplier> createDequantizingMultiplier(KernelBuilder &builder,
                                                            const Gemm &gemm) {
  return std::make_unique<DequantizingMultiplier>(builder, gemm);
}

} // namespace dropforge
