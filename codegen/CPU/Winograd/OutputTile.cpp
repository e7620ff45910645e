#include "codegen/CPU/Winograd/OutputTile.h"

#include "codegen/Builder/ElementEmitter.h"

namespace dropforge {
namespace {

/// The bound, as a share of the mean absolute value of the tile's products.
constexpr double boundShare = 1.0 / 8;
/// The output transform cannot overflow if the sum of the products' magnitudes stays finite when it
/// is multiplied by this.
constexpr double headroom = 256;

} // namespace

OutputTile::OutputTile(KernelBuilder &builder, const DirectConv &direct, int64_t side,
                       int64_t points, int64_t maxChannels)
    : builder(builder), direct(direct), math(builder, getElementType(direct.image)), side(side),
      points(points), maxChannels(maxChannels),
      width(builder.target.getLanes(getElementType(direct.image))),
      pixels(builder.allocateStack(math.getRegisterType(), side * side * maxChannels)) {}

void OutputTile::emit(ArrayRef<Dim> tile, const Dim &firstChannel, int64_t channels,
                      Value magnitude, RowSource transformRow) {
  Value total = math.combineLanes(BinaryKind::Add, magnitude);
  Value isFinite = math.compare(Predicate::Lt, math.mul(total, math.splat(headroom, 1)),
                                math.splat(HUGE_VAL, 1));
  Value share = math.splat(boundShare / double(points * points * channels), 1);
  // If the products are not finite the bound is NaN, which no pixel reaches.
  Value bound = math.select(isFinite, math.mul(total, share), math.splat(NAN, 1));
  Shape shape = getShape(direct.op->getResult(0));
  auto countInside = [&](size_t axis) {
    return mod(shape[axis], side) == 0 ? side : min(shape[axis] - tile[axis] * side, side);
  };
  piece = {tile,
           firstChannel,
           channels,
           countInside(1),
           countInside(2),
           bound,
           builder.isAnyLane(isFinite)};

  // The fast path stores each row as it is computed, so the stores overlap with the arithmetic.
  auto emitWithoutRepairs = [&] {
    builder.loop(0, piece.rows, side, [&](const Dim &row) {
      builder.loopVectors(channels, width, [&](const Dim &channel, const Lanes &lanes) {
        Values vectors = transformRow(row, channel, lanes);
        for (int64_t column : llvm::seq(side))
          builder.when(builder.isLess(column, piece.columns), [&] {
            storeResults(getPixel(row, column), channel, lanes, vectors[column]);
          });
      });
    });
  };
  builder.when(passesQuickTest(transformRow), emitWithoutRepairs,
               [&] { emitWithRepairs(transformRow); });
}

OutputTile::Pixel OutputTile::getPixel(const Dim &row, const Dim &column) const {
  return {{piece.tile[0], piece.tile[1] * side + row, piece.tile[2] * side + column},
          (row * side + column) * maxChannels};
}

Value OutputTile::reachesBound(Value vector) {
  Value bound = builder.broadcast(piece.bound, getLaneCount(vector));
  return builder.isAnyLane(math.compare(Predicate::Le, bound, math.unary(UnaryKind::Abs, vector)));
}

Value OutputTile::passesQuickTest(RowSource transformRow) {
  auto checkRow = [&](const Dim &row, ValueRange before) {
    Lanes lanes = builder.makeLanes(std::min(piece.channels, width));
    Value passes = before[0];
    for (auto [column, vector] : llvm::enumerate(transformRow(row, lanes.lane, lanes))) {
      Value isOutside = builder.isLess(piece.columns - 1, int64_t(column));
      passes = builder.createOrFold<arith::AndIOp>(
          passes, builder.createOrFold<arith::OrIOp>(reachesBound(vector), isOutside));
    }
    return Values{passes};
  };
  return builder.loopCarrying(0, piece.rows, side, builder.emitBool(true), checkRow)[0];
}

void OutputTile::emitWithRepairs(RowSource transformRow) {
  builder.loop(0, piece.rows, side, [&](const Dim &row) {
    builder.loopVectors(piece.channels, width, [&](const Dim &channel, const Lanes &lanes) {
      for (auto [column, vector] : llvm::enumerate(transformRow(row, channel, lanes)))
        builder.store(vector, pixels, getPixel(row, int64_t(column)).offset + channel, lanes);
    });
    builder.loop(0, piece.columns, side, [&](const Dim &column) {
      Pixel pixel = getPixel(row, column);
      auto check = [&](const Dim &channel, const Lanes &lanes, ValueRange before) {
        Value vector = builder.load(pixels, pixel.offset + channel, lanes);
        return Values{builder.createOrFold<arith::OrIOp>(reachesBound(vector), before[0])};
      };
      Value isAccurate =
          builder.loopVectorsCarrying(piece.channels, width, builder.emitBool(false), check)[0];
      auto repair = [&] {
        emitDirectPixel(builder, direct, /*taps=*/points - side + 1,
                        {pixel.index, piece.firstChannel, piece.channels, pixels, pixel.offset,
                         piece.isFinite});
      };
      builder.when(isAccurate, [] {}, repair);
      builder.loopVectors(piece.channels, width, [&](const Dim &channel, const Lanes &lanes) {
        storeResults(pixel, channel, lanes, builder.load(pixels, pixel.offset + channel, lanes));
      });
    });
  });
}

void OutputTile::storeResults(const Pixel &pixel, const Dim &channel, const Lanes &lanes,
                              Value vector) {
  Shape index = pixel.index;
  index.push_back(piece.firstChannel + channel);
  ElementEmitter(builder, lanes).storeResults(direct.op, index, vector);
}

} // namespace dropforge
