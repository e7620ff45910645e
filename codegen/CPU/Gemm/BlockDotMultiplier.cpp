// Register tiles of a `df.block_matmul` whose left operand is quantised in the weights' blocks.
// Each block is a dot product of integers, which is then scaled and added in floats:
//
//   sum(a * (b - zero) * scale)  =  scale * (scaleOfA * sum(codeOfA * b)  -  zero * sum(a))

#include "codegen/CPU/Gemm/BlockMatMul.h"
#include "codegen/CPU/Gemm/DotMultiplier.h"

namespace dropforge {
namespace {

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
      if (tile.hasFewRows)
        prefetchParameters(builder, op, tile.panel, block);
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

} // namespace

std::unique_ptr<TileMultiplier> createBlockDotMultiplier(KernelBuilder &builder, const Gemm &gemm) {
  return std::make_unique<BlockDotMultiplier>(builder, gemm);
}

} // namespace dropforge
