// The CPU's schedule for `df.block_matmul`: two more ways to compute a register tile of the blocked
// GEMM. In both, the weights stay packed until they are in a register or in the cache, so a GEMM of
// a few rows reads only their codes from memory.

#include "codegen/Builder/Bits.h"
#include "codegen/CPU/Convolution.h"
#include "codegen/CPU/Gemm/BlockedGemm.h"
#include "codegen/CPU/Gemm/DotMultiplier.h"
#include "codegen/CPU/Gemm/FmaMultiplier.h"
#include "codegen/CPU/Gemm/MatMulAndConv.h"
#include "dropforge/IR/Ops/MatMul.h"

namespace dropforge {
namespace {

/// Reads a vector of the weights' scales or zero points as floats. `index` has the micro-panel, the
/// block and the column.
Value readParameter(KernelBuilder &builder, Value parameter, ArrayRef<Dim> index,
                    const Lanes &lanes) {
  Value vector =
      ElementEmitter(builder, lanes).emit(parameter, index.take_front(getRank(parameter)));
  return Arithmetic(builder, getElementType(parameter)).cast(vector, builder.getF32Type());
}

/// For a left operand of floats, which multiplies dequantised weights.
class DequantizingMultiplier final : public FmaMultiplier {
public:
  DequantizingMultiplier(KernelBuilder &builder, const Gemm &gemm)
      : FmaMultiplier(builder, gemm), op(cast<BlockMatMulOp>(gemm.op)) {}

private:
  Value readB(const Dim &panel, const Dim &k, const Dim &column, const Lanes &lanes) override {
    Arithmetic math(builder, builder.getF32Type());
    // The last row of a micro-panel may reach past K, and past the last block.
    auto length = int64_t(op.getBlock());
    Dim block = floorDiv(length % packing.depth == 0 ? k : min(k, gemm.getDepth() - 1), length);
    Value code = readCodes(panel, k, column, lanes);
    Value centered =
        math.sub(code, readParameter(builder, op.getZero(), {panel, block, column}, lanes));
    return math.mul(centered, readParameter(builder, op.getScale(), {panel, block, column}, lanes));
  }

  Value readCodes(const Dim &panel, const Dim &k, const Dim &column, const Lanes &lanes) {
    Dim row =
        panel * getPanelElements() + countElements(floorDiv(k, packing.depth) * packing.depth);
    if (packing.depth == 1)
      return widen(builder.load(packedB, row + column, lanes), op.getRhs());
    Lanes bytes = builder.makeLanes(4 * lanes.count);
    Value words = toWords(
        builder, builder.load(packedB, row + 4 * (column - lanes.lane) + bytes.lane, bytes));
    int64_t bits = gemm.kind.getBits();
    Dim shift = 8 * mod(k, 4) + bits * floorDiv(mod(k, packing.depth), 4);
    Arithmetic integers(builder, builder.getI32Type());
    Value codes = (Bits(builder, words) >> integers.fromIndices(builder.emit(shift, lanes))) &
                  llvm::maxUIntN(bits);
    return integers.cast(codes, builder.getF32Type());
  }

  BlockMatMulOp op;
};

/// For a left operand that is quantised in the same blocks. Each block is a dot product of
/// integers, which is then scaled and added in floats:
///
///   sum(a * (b - zero) * scale)  =  scale * (scaleOfA * sum(codeOfA * b)  -  zero * sum(a))
class BlockDotMultiplier final : public DotMultiplier {
public:
  BlockDotMultiplier(KernelBuilder &builder, const Gemm &gemm)
      : DotMultiplier(builder, gemm), op(cast<BlockMatMulOp>(gemm.op)),
        math(builder, builder.getF32Type()), integers(builder, builder.getI32Type()),
        blocks(depth / int64_t(op.getBlock())) {}

  /// With 32 registers, the floats stay in them beside the integers. With 16 they wait on the
  /// stack, since a tile of half the height would spend too long on unpacking the weights.
  int64_t getMaxRows() const override { return builder.target.vectorRegisters >= 32 ? 6 : 4; }

  void multiply(const Tile &tile) override {
    SmallVector<MicroKernel::RowReader> rows = locateRows(tile);
    int64_t steps = int64_t(op.getBlock()) / stepDepth, lanes = microKernel.getLanes().count;
    auto addBlock = [&](const Dim &block, ValueRange totals) {
      Values zeros(totals.size(), integers.splat(0, lanes));
      return addScaled(tile, block, accumulate(tile, rows, block * steps, steps, zeros), totals);
    };
    MicroKernel(builder, builder.getF32Type(), nr)
        .emit(int64_t(rows.size()), tile.sums, nullptr, [&](const Values &zeros) {
          return builder.loopCarrying(0, blocks, blocks, zeros, addBlock);
        });
  }

private:
  Values addScaled(const Tile &tile, const Dim &block, const Values &sums, Values totals) {
    const Lanes &lanes = microKernel.getLanes();
    size_t at = 0;
    for (const Dim &row : tile.rows) {
      auto readStatistic = [&](size_t which) {
        return builder.load(builder.getBuffer(op.getLhsScaleAndSum()[which]), row * blocks + block,
                            lanes);
      };
      Value scaleOfA = readStatistic(0), sumOfA = readStatistic(1);
      for (int64_t first = 0; first < nr; first += lanes.count, ++at) {
        Shape index = {tile.panel, block, first + lanes.lane};
        Value zero = math.unary(UnaryKind::Neg, readParameter(builder, op.getZero(), index, lanes));
        Value correction = math.mul(zero, sumOfA);
        Value unscaled =
            math.multiplyAdd(integers.cast(sums[at], builder.getF32Type()), scaleOfA, correction);
        totals[at] = math.multiplyAdd(unscaled, readParameter(builder, op.getScale(), index, lanes),
                                      totals[at]);
      }
    }
    return totals;
  }

  BlockMatMulOp op;
  Arithmetic math, integers;
  int64_t blocks;
};

void scheduleBlockMatMul(KernelBuilder &builder, BlockMatMulOp op) {
  withMatMulGemm(builder, op, op.getMicrokernelAttr(), [&](const Gemm &gemm) {
    std::unique_ptr<TileMultiplier> multiplier;
    if (op.getLhsScaleAndSum().empty())
      multiplier = std::make_unique<DequantizingMultiplier>(builder, gemm);
    else
      multiplier = std::make_unique<BlockDotMultiplier>(builder, gemm);
    emitBlockedGemm(*multiplier);
  });
}

const RegisterSchedule<BlockMatMulOp> blockMatMulSchedule({
    .emit = scheduleBlockMatMul,
    .verify =
        [](BlockMatMulOp op, const Target &target) {
          MicroKernelAttr kind = op.getMicrokernelAttr();
          return failure(failed(verifyOnCpu(op, target)) ||
                         failed(verifyPacked(op, kind != nullptr)) ||
                         failed(verifyDepth(op, kind, getShape(op.getLhs()).back())));
        },
    .countMultiplyAdds = [](BlockMatMulOp op) -> MultiplyAdds {
      return {getElementCount(op), getShape(op.getLhs()).back()};
    },
});

} // namespace
} // namespace dropforge
