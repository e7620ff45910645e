// The schedule for `matrix * tile * transpose(matrix)`, with channels in the lanes: down each
// column of the tile onto the stack, and from there along each row.

#include "codegen/CPU/Pieces.h"
#include "codegen/Kernels/Schedules.h"

namespace dropforge {
namespace {

/// With this many channels, the half-transformed tile stays in the first-level cache.
constexpr int64_t mostChannels = 128;

class TileTransform {
public:
  /// Gives one pixel's channels, from the first of a piece on.
  using Reader = std::function<Value(const Dim &channel, const Lanes &)>;
  using Finder = function_ref<Reader(ArrayRef<Dim> tile, const Dim &row, const Dim &column,
                                     const Dim &firstChannel)>;
  using Writer = function_ref<void(ArrayRef<Dim> tile, const Dim &row, const Dim &column,
                                   const Dim &channel, const Lanes &, Value)>;

  TileTransform(KernelBuilder &builder, Value tiles, DenseElementsAttr matrix)
      : builder(builder), math(builder, getElementType(tiles)), grid(getShape(tiles)),
        weights(matrix.getValues<double>()), outputs(matrix.getType().getDimSize(0)),
        inputs(matrix.getType().getDimSize(1)),
        width(builder.target.getLanes(getElementType(tiles))),
        pieces(grid.back().getConstantTerm(), mostChannels, 2 * width),
        halfway(builder.allocate(math.getRegisterType(), outputs * inputs * pieces.length)) {
    grid.pop_back();
    grid.back() = pieces.count;
  }

  void emit(Finder find, Writer write) {
    int64_t elements = std::max(inputs * inputs, outputs * outputs) * pieces.length;
    builder.distribute(product(grid), builder.elementsPerTask / elements, [&](const Dim &item) {
      Shape tile = builder.unravel(item, grid);
      Dim piece = tile.pop_back_val(), first = piece * pieces.length;
      pieces.withLength(builder, piece, [&](int64_t channels) {
        builder.loop(0, inputs, inputs, [&](const Dim &column) {
          auto readers = llvm::map_to_vector(
              llvm::seq(inputs), [&](int64_t row) { return find(tile, row, column, first); });
          builder.loopVectors(channels, width, [&](const Dim &channel, const Lanes &lanes) {
            auto read = [&](int64_t row) { return readers[row](channel, lanes); };
            for (auto [row, vector] : llvm::enumerate(multiply(read)))
              builder.store(vector, halfway, locate(int64_t(row), column, channel), lanes);
          });
        });
        builder.loop(0, outputs, outputs, [&](const Dim &row) {
          builder.loopVectors(channels, width, [&](const Dim &channel, const Lanes &lanes) {
            auto read = [&](int64_t column) {
              return builder.load(halfway, locate(row, column, channel), lanes);
            };
            for (auto [column, vector] : llvm::enumerate(multiply(read)))
              write(tile, row, int64_t(column), first + channel, lanes, vector);
          });
        });
      });
    });
  }

private:
  Dim locate(const Dim &row, const Dim &column, const Dim &channel) const {
    return (row * inputs + column) * pieces.length + channel;
  }

  Values multiply(function_ref<Value(int64_t)> read) {
    Values factors = llvm::map_to_vector<6>(llvm::seq(inputs), read), sums(outputs);
    int64_t lanes = getLaneCount(factors[0]);
    const double *next = weights.begin();
    for (Value &sum : sums) {
      for (Value factor : factors)
        if (double weight = *next++; weight != 0)
          sum = sum ? math.multiplyAdd(math.splat(weight, lanes), factor, sum)
                    : math.mul(factor, math.splat(weight, lanes));
      sum = sum ? sum : math.splat(0, lanes);
    }
    return sums;
  }

  KernelBuilder &builder;
  Arithmetic math;
  Shape grid;
  SmallVector<double> weights;
  int64_t outputs, inputs, width;
  Pieces pieces;
  Value halfway;
};

} // namespace

void scheduleToTiles(KernelBuilder &builder, ToTilesOp op) {
  Arithmetic math(builder, getElementType(op));
  Shape shape = getShape(op.getInput());
  Value image = builder.getBuffer(op.getInput()), zeros = builder.getZeros(image, mostChannels);
  auto find = [&](ArrayRef<Dim> tile, const Dim &row, const Dim &column,
                  const Dim &firstChannel) -> TileTransform::Reader {
    Dim y = tile[1] * int64_t(op.getStride()) + row - op.getLow()[0],
        x = tile[2] * int64_t(op.getStride()) + column - op.getLow()[1];
    Value isInside = builder.isWithin(y, shape[1]);
    isInside = builder.createOrFold<arith::AndIOp>(isInside, builder.isWithin(x, shape[2]));
    auto [buffer, start] =
        builder.orZeros(isInside, image, linearize({tile[0], y, x, firstChannel}, shape), zeros);
    return [&, buffer, start](const Dim &channel, const Lanes &lanes) {
      return math.fromStorage(builder.load(buffer, start + channel, lanes));
    };
  };
  auto write = [&](ArrayRef<Dim> tile, const Dim &row, const Dim &column, const Dim &channel,
                   const Lanes &lanes, Value vector) {
    Dim point = row * op.getMatrix().getType().getDimSize(0) + column;
    ElementEmitter(builder, lanes)
        .storeResults(op, {tile[0], tile[1], tile[2], point, channel}, vector);
  };
  TileTransform(builder, op, op.getMatrix()).emit(find, write);
}

void scheduleFromTiles(KernelBuilder &builder, FromTilesOp op) {
  Shape shape = getShape(op);
  int64_t side = op.getMatrix().getType().getDimSize(0);
  auto find = [&](ArrayRef<Dim> tile, const Dim &row, const Dim &column,
                  const Dim &firstChannel) -> TileTransform::Reader {
    Dim point = row * op.getMatrix().getType().getDimSize(1) + column;
    return [&, tile, point, firstChannel](const Dim &channel, const Lanes &lanes) {
      return ElementEmitter(builder, lanes)
          .emit(op.getInput(), {tile[0], tile[1], tile[2], point, firstChannel + channel});
    };
  };
  auto write = [&](ArrayRef<Dim> tile, const Dim &row, const Dim &column, const Dim &channel,
                   const Lanes &lanes, Value vector) {
    Dim y = tile[1] * side + row, x = tile[2] * side + column;
    Value isInside = builder.isLess(y, shape[1]);
    builder.when(builder.createOrFold<arith::AndIOp>(isInside, builder.isLess(x, shape[2])), [&] {
      ElementEmitter(builder, lanes).storeResults(op, {tile[0], y, x, channel}, vector);
    });
  };
  TileTransform(builder, op.getInput(), op.getMatrix()).emit(find, write);
}

} // namespace dropforge
