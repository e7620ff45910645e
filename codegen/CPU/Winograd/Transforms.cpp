// The schedules for Winograd's tiles. A transform is `matrix * tile * transpose(matrix)`, with
// channels in the lanes: down each column of the tile onto the stack, and from there along each
// row.

#include "codegen/CPU/Convolution.h"
#include "codegen/CPU/EvenSplit.h"
#include "codegen/CPU/Gemm/MicroKernel.h"
#include "codegen/CPU/Winograd/OutputTile.h"
#include "codegen/Schedules/RowPasses.h"
#include "dropforge/IR/Ops/Winograd.h"

namespace dropforge {
namespace {

/// With this many channels, the half-transformed tile stays in the first-level cache.
constexpr int64_t mostChannels = 128;

/// Gives one pixel's channels, from the first of a piece on.
using Reader = std::function<Value(const Dim &channel, const Lanes &)>;
/// A `tile` is an index into `[batch, down, across]`.
using Source = std::function<Reader(ArrayRef<Dim> tile, const Dim &row, const Dim &column,
                                    const Dim &firstChannel)>;
using Sink = std::function<void(ArrayRef<Dim> tile, const Dim &row, const Dim &column,
                                const Dim &channel, const Lanes &, Value)>;

class Transform {
public:
  Transform(KernelBuilder &builder, Value image, DenseElementsAttr matrix, Source source, Sink sink)
      : builder(builder), math(builder, getElementType(image)), source(std::move(source)),
        sink(std::move(sink)), weights(matrix.getValues<double>()),
        outputs(matrix.getType().getDimSize(0)), inputs(matrix.getType().getDimSize(1)),
        width(builder.target.getLanes(getElementType(image))),
        pieces(getShape(image).back().getConstantTerm(), mostChannels, 2 * width),
        halfway(builder.allocate(math.getRegisterType(), outputs * inputs * pieces.length)) {}

  /// An output transform, whose pixels are checked before they become the result of `convolution`.
  Transform(KernelBuilder &builder, const DirectForm &convolution, DenseElementsAttr matrix,
            Source source)
      : Transform(builder, convolution.op->getResult(0), matrix, std::move(source), nullptr) {
    output.emplace(builder, convolution, outputs, inputs, pieces.length);
  }

  /// Makes a kernel of it.
  void distribute(ArrayRef<Dim> tiles) {
    Shape grid(tiles);
    grid.push_back(pieces.count);
    int64_t elements = std::max(inputs * inputs, outputs * outputs) * pieces.length;
    builder.distribute(product(grid), builder.elementsPerTask / elements, [&](const Dim &item) {
      Shape index = builder.unravel(item, grid);
      applyToPiece(ArrayRef(index).drop_back(), index.back());
    });
  }

  void apply(ArrayRef<Dim> tile) {
    builder.loop(0, pieces.count, pieces.count,
                 [&](const Dim &piece) { applyToPiece(tile, piece); });
  }

private:
  void applyToPiece(ArrayRef<Dim> tile, const Dim &piece) {
    Dim first = piece * pieces.length;
    pieces.withLength(builder, piece, [&](int64_t channels) {
      Value magnitude = transformColumns(tile, first, channels);
      if (output)
        return output->emit(tile, first, channels, magnitude,
                            std::bind_front(&Transform::transformRow, this));
      builder.loop(0, outputs, outputs, [&](const Dim &row) {
        builder.loopVectors(channels, width, [&](const Dim &channel, const Lanes &lanes) {
          for (auto [column, vector] : llvm::enumerate(transformRow(row, channel, lanes)))
            sink(tile, row, int64_t(column), first + channel, lanes, vector);
        });
      });
    });
  }

  Values transformRow(const Dim &row, const Dim &channel, const Lanes &lanes) {
    return multiply(
        [&](int64_t column) { return builder.load(halfway, locate(row, column, channel), lanes); });
  }

  /// For an output transform, gives the sum of the magnitudes that it has read, lane by lane.
  Value transformColumns(ArrayRef<Dim> tile, const Dim &first, int64_t channels) {
    auto transformColumn = [&](const Dim &column, ValueRange total) {
      auto readers = llvm::map_to_vector(
          llvm::seq(inputs), [&](int64_t row) { return source(tile, row, column, first); });
      auto transformVector = [&](const Dim &channel, const Lanes &lanes) {
        Values terms;
        auto read = [&](int64_t row) { return terms.emplace_back(readers[row](channel, lanes)); };
        for (auto [row, vector] : llvm::enumerate(multiply(read)))
          builder.store(vector, halfway, locate(int64_t(row), column, channel), lanes);
        return terms;
      };
      if (!output) {
        builder.loopVectors(channels, width, transformVector);
        return Values();
      }
      return Values{accumulate(builder, math, BinaryKind::Add, channels, total[0],
                               [&](const Dim &channel, const Lanes &lanes) {
                                 return addMagnitudes(transformVector(channel, lanes));
                               })};
    };
    Values total = builder.reduce(
        0, inputs, inputs, output ? Values{math.splat(0, width)} : Values(), transformColumn);
    return output ? total[0] : nullptr;
  }

  Value addMagnitudes(ArrayRef<Value> terms) {
    if (terms.size() == 1)
      return math.unary(UnaryKind::Abs, terms[0]);
    Value left = addMagnitudes(terms.take_front(terms.size() / 2));
    return math.add(left, addMagnitudes(terms.drop_front(terms.size() / 2)));
  }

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
  Source source;
  Sink sink;
  SmallVector<double> weights;
  int64_t outputs, inputs, width;
  Pieces pieces;
  Value halfway;
  std::optional<OutputTile> output;
};

Source readImage(KernelBuilder &builder, Value image, int64_t stride, ArrayRef<int64_t> low) {
  Value zeros = builder.getZeros(builder.getBuffer(image), mostChannels);
  return [=, &builder](ArrayRef<Dim> tile, const Dim &row, const Dim &column,
                       const Dim &firstChannel) -> Reader {
    Shape shape = getShape(image);
    Dim y = tile[1] * stride + row - low[0], x = tile[2] * stride + column - low[1];
    Value isInside = builder.isWithin(y, shape[1]);
    isInside = builder.createOrFold<arith::AndIOp>(isInside, builder.isWithin(x, shape[2]));
    auto [buffer, start] = builder.orZeros(isInside, builder.getBuffer(image),
                                           linearize({tile[0], y, x, firstChannel}, shape), zeros);
    return [=, &builder](const Dim &channel, const Lanes &lanes) {
      return Arithmetic(builder, getElementType(image))
          .fromStorage(builder.load(buffer, start + channel, lanes));
    };
  };
}

/// A task takes a block of tiles through all three steps, on its stack.
class WinogradConv {
public:
  WinogradConv(KernelBuilder &builder, WinogradConvOp op)
      : builder(builder), op(op), math(builder, getElementType(op)),
        packed(*getStatic(getShape(op.getFilter()))), side(op.getBack().getType().getDimSize(0)),
        points(op.getBack().getType().getDimSize(1)),
        registers(builder, getElementType(op), getWidth()), height(registers.getHeight()),
        inputs(allocate(getChannels())), products(allocate(getPanels() * getWidth())) {}

  void emit() {
    Shape output = getShape(op),
          grid = {output[0], ceilDiv(output[1], side), ceilDiv(output[2], side)};
    Dim count = product(grid), slot;
    auto keep = [&](ArrayRef<Dim>, const Dim &row, const Dim &column, const Dim &channel,
                    const Lanes &lanes, Value vector) {
      builder.store(vector, inputs.buffer, inputs.locate(row * points + column, slot) + channel,
                    lanes);
    };
    auto recall = [&](ArrayRef<Dim>, const Dim &row, const Dim &column, const Dim &firstChannel) {
      Dim start = products.locate(row * points + column, slot) + firstChannel;
      return [&, start](const Dim &channel, const Lanes &lanes) {
        return builder.load(products.buffer, start + channel, lanes);
      };
    };
    Transform forward(builder, op.getInput(), op.getForward(),
                      readImage(builder, op.getInput(), side, op.getLow()), keep);
    Transform back(builder, {op, op.getInput(), op.getTaps(), op.getLow()}, op.getBack(), recall);

    Dim first = builder.distribute(ceilDiv(count, getBlock()))[0] * getBlock();
    auto transform = [&](Transform &step, const Dim &slots) {
      builder.loop(0, slots, getBlock(), [&](const Dim &number) {
        slot = number;
        // The last block repeats its last tile.
        step.apply(builder.unravel(builder.let(min(first + slot, count - 1)), grid));
      });
    };
    transform(forward, getBlock());
    builder.loop(0, points * points, points * points, [&](const Dim &point) {
      builder.loop(0, getPanels(), getPanels(), [&](const Dim &panel) {
        builder.loop(0, tilesInBlock, tilesInBlock,
                     [&](const Dim &tile) { multiply(point, panel, tile * height); });
      });
    });
    transform(back, min(count - first, getBlock()));
  }

private:
  /// How many register tiles use a panel while it is in the first-level cache.
  static constexpr int64_t tilesInBlock = 2;

  /// A matrix for each point, with a row for each slot of the block.
  struct Matrices {
    Dim locate(const Dim &point, const Dim &slot) const {
      return point * pointStride + slot * rowStride;
    }
    Value buffer;
    int64_t pointStride, rowStride;
  };

  /// One more cache line spreads the points of a tile over the cache's sets.
  Matrices allocate(int64_t columns) {
    int64_t stride = getBlock() * columns + bufferAlignment / getElementBytes(op.getType());
    return {builder.allocate(math.getRegisterType(), points * points * stride), stride, columns};
  }

  void multiply(const Dim &point, const Dim &panel, const Dim &firstSlot) {
    SmallVector<RegisterTile::RowReader> rows;
    for (int64_t row : llvm::seq(height))
      rows.emplace_back([&, row](const Dim &k, const Lanes &lanes) {
        return builder.load(inputs.buffer, inputs.locate(point, firstSlot + row) + k, lanes);
      });
    auto readPanel = [&](const Dim &k, const Dim &column, const Lanes &lanes) {
      return ElementEmitter(builder, lanes).emit(op.getFilter(), {point, panel, k, column});
    };
    registers.emit(height,
                   {products.buffer, products.locate(point, firstSlot) + panel * getWidth(),
                    products.rowStride},
                   nullptr, [&](const Values &sums) {
                     return registers.add({rows, readPanel, 0, getChannels(), getChannels()}, sums);
                   });
  }

  int64_t getPanels() const { return packed[1]; }
  int64_t getChannels() const { return packed[2]; }
  int64_t getWidth() const { return packed[3]; }
  int64_t getBlock() const { return tilesInBlock * height; }

  KernelBuilder &builder;
  WinogradConvOp op;
  Arithmetic math;
  SmallVector<int64_t> packed;
  int64_t side, points;
  RegisterTile registers;
  int64_t height;
  Matrices inputs, products;
};

} // namespace

static void scheduleWinogradInput(KernelBuilder &builder, WinogradInputOp op) {
  auto write = [&](ArrayRef<Dim> tile, const Dim &row, const Dim &column, const Dim &channel,
                   const Lanes &lanes, Value vector) {
    Dim point = row * op.getMatrix().getType().getDimSize(0) + column;
    ElementEmitter(builder, lanes)
        .storeResults(op, {tile[0], tile[1], tile[2], point, channel}, vector);
  };
  Transform(builder, op.getInput(), op.getMatrix(),
            readImage(builder, op.getInput(), int64_t(op.getStride()), op.getLow()), write)
      .distribute(ArrayRef(getShape(op)).take_front(3));
}

static void scheduleWinogradOutput(KernelBuilder &builder, WinogradOutputOp op) {
  auto read = [&](ArrayRef<Dim> tile, const Dim &row, const Dim &column, const Dim &firstChannel) {
    Dim point = row * op.getMatrix().getType().getDimSize(1) + column;
    return [&, tile, point, firstChannel](const Dim &channel, const Lanes &lanes) {
      Shape index = {tile[0], tile[1], tile[2], point, firstChannel + channel},
            shape = getShape(op.getInput());
      // The products come from the shared cache, so the next tile's are fetched now.
      builder.prefetch(builder.getBuffer(op.getInput()),
                       linearize(index, shape) - lanes.lane + shape[3] * shape[4]);
      return ElementEmitter(builder, lanes).emit(op.getInput(), index);
    };
  };
  Transform(builder, {op, op.getImage(), op.getFactor(), op.getLow(), op.getFilterGradient()},
            op.getMatrix(), read)
      .distribute(ArrayRef(getShape(op.getInput())).take_front(3));
}

static void scheduleWinogradConv(KernelBuilder &builder, WinogradConvOp op) {
  WinogradConv(builder, op).emit();
}

/// Each point of each tile is a dot product over the input channels, for each output channel.
static MultiplyAdds countWinogradConv(WinogradConvOp op) {
  Shape tiles = getShape(op), filter = getShape(op.getFilter());
  for (int64_t axis : {1, 2})
    tiles[axis] = ceilDiv(tiles[axis], op.getBack().getType().getDimSize(0));
  return {product(tiles), filter[0] * filter[2]};
}

constexpr auto verifyWinograd = [](auto op, const Target &target) {
  return verifyImagesOnCpu(op, target);
};

static const RegisterSchedule<WinogradInputOp> inputSchedule({.emit = scheduleWinogradInput,
                                                              .verify = verifyWinograd});
static const RegisterSchedule<WinogradOutputOp> outputSchedule({.emit = scheduleWinogradOutput,
                                                                .verify = verifyWinograd});
static const RegisterSchedule<WinogradConvOp>
    convSchedule({.emit = scheduleWinogradConv,
                  .verify = verifyWinograd,
                  .countMultiplyAdds = countWinogradConv});

} // namespace dropforge
