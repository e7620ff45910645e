#include "codegen/CPU/Winograd/OutputTile.h"

#include "codegen/Schedules/RowPasses.h"

namespace dropforge {
namespace {

/// A pixel is trusted if its largest channel is at least this share of the tile's mean product.
constexpr double smallestShare = 1.0 / 8;
/// The output transform cannot overflow if the products' sum is this far below infinity.
constexpr double headroom = 256;

} // namespace

OutputTile::OutputTile(KernelBuilder &builder, const DirectForm &form, int64_t side, int64_t points,
                       int64_t mostChannels)
    : builder(builder), form(form), math(builder, getElementType(form.image)), side(side),
      points(points), taps(points - side + 1), stride(mostChannels),
      width(builder.target.getLanes(getElementType(form.image))),
      pixels(builder.allocate(math.getRegisterType(), side * side * stride)) {}

void OutputTile::emit(ArrayRef<Dim> tile, const Dim &firstChannel, int64_t channels,
                      Value magnitude, RowSource transformRow) {
  Value total = math.combineLanes(BinaryKind::Add, magnitude);
  Value isFinite = math.compare(Predicate::Lt, math.mul(total, math.splat(headroom, 1)),
                                math.splat(HUGE_VAL, 1));
  Value share = math.splat(smallestShare / double(points * points * channels), 1);
  // No channel reaches a bound of NaN.
  Value bound = math.select(isFinite, math.mul(total, share), math.splat(NAN, 1));
  Shape shape = getShape(form.op->getResult(0));
  auto countInside = [&](size_t axis) {
    return mod(shape[axis], side) == 0 ? side : min(shape[axis] - tile[axis] * side, side);
  };
  piece = {tile,           firstChannel, channels,           countInside(1),
           countInside(2), bound,        isAnyLane(isFinite)};

  // Storing each row as it is computed lets the stores overlap with the arithmetic.
  auto emitPlainly = [&] {
    builder.loop(0, piece.rows, side, [&](const Dim &row) {
      builder.loopVectors(channels, width, [&](const Dim &channel, const Lanes &lanes) {
        Values vectors = transformRow(row, channel, lanes);
        for (int64_t column : llvm::seq(side))
          builder.when(builder.isLess(column, piece.columns), [&] {
            storeResults(findPixel(row, column), channel, lanes, vectors[column]);
          });
      });
    });
  };
  builder.when(isPlainlySound(transformRow), emitPlainly, [&] { emitWithRepairs(transformRow); });
}

OutputTile::Pixel OutputTile::findPixel(const Dim &row, const Dim &column) const {
  return {{piece.tile[0], piece.tile[1] * side + row, piece.tile[2] * side + column},
          (row * side + column) * stride};
}

Value OutputTile::reachesBound(Value vector) {
  Value bound = builder.spread(piece.bound, getLaneCount(vector));
  return isAnyLane(math.compare(Predicate::Le, bound, math.unary(UnaryKind::Abs, vector)));
}

Value OutputTile::isPlainlySound(RowSource transformRow) {
  auto checkRow = [&](const Dim &row, ValueRange before) {
    Lanes lanes = builder.makeLanes(std::min(piece.channels, width));
    Value isSound = before[0];
    for (auto [column, vector] : llvm::enumerate(transformRow(row, lanes.lane, lanes))) {
      Value isOutside = builder.isLess(piece.columns - 1, int64_t(column));
      isSound = builder.createOrFold<arith::AndIOp>(
          isSound, builder.createOrFold<arith::OrIOp>(reachesBound(vector), isOutside));
    }
    return Values{isSound};
  };
  return builder.reduce(0, piece.rows, side, builder.isLess(0, 1), checkRow)[0];
}

void OutputTile::emitWithRepairs(RowSource transformRow) {
  builder.loop(0, piece.rows, side, [&](const Dim &row) {
    builder.loopVectors(piece.channels, width, [&](const Dim &channel, const Lanes &lanes) {
      for (auto [column, vector] : llvm::enumerate(transformRow(row, channel, lanes)))
        builder.store(vector, pixels, findPixel(row, int64_t(column)).offset + channel, lanes);
    });
    builder.loop(0, piece.columns, side, [&](const Dim &column) {
      Pixel pixel = findPixel(row, column);
      auto check = [&](const Dim &channel, const Lanes &lanes, ValueRange before) {
        Value vector = builder.load(pixels, pixel.offset + channel, lanes);
        return Values{builder.createOrFold<arith::OrIOp>(reachesBound(vector), before[0])};
      };
      builder.when(
          builder.reduceVectors(piece.channels, width, builder.isLess(1, 0), check)[0], [] {},
          [&] { form.isFilterGradient ? sumFilterGradient(pixel) : convolve(pixel); });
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
  ElementEmitter(builder, lanes).storeResults(form.op, index, vector);
}

Value OutputTile::isAnyLane(Value vector) {
  return vector::ReductionOp::create(builder, vector::CombiningKind::OR, vector);
}

Value OutputTile::isInImage(const Dim &y, const Dim &x) {
  Shape shape = getShape(form.image);
  Value hasRow = builder.isWithin(y, shape[1]);
  return builder.createOrFold<arith::AndIOp>(hasRow, builder.isWithin(x, shape[2]));
}

std::pair<Dim, Dim> OutputTile::findGroups(const Dim &columns) const {
  if (columns == getShape(form.op->getResult(0)).back())
    return {0, 1};
  return {floorDiv(piece.firstChannel, columns),
          ceilDiv(piece.firstChannel + piece.channels, columns)};
}

void OutputTile::convolve(const Pixel &pixel) {
  SmallVector<int64_t> packed = *getStatic(getShape(form.factor));
  int64_t groups = packed[0] / (taps * taps), panels = packed[1], depth = packed[2],
          panelWidth = packed[3];
  Dim columns = floorDiv(getShape(form.op->getResult(0)).back(), groups);
  auto [firstGroup, endGroup] = findGroups(columns);
  auto findPanel = [&](const Dim &group, const Dim &channel) {
    return group * panels + floorDiv(piece.firstChannel + channel - group * columns, panelWidth);
  };
  // The first and the last panel may overhang the channels. Each panel overwrites the padding of
  // the one before.
  Value sums = builder.allocate(math.getRegisterType(), piece.channels + 2 * panelWidth);
  auto multiplyPanel = [&](const Dim &number) {
    Shape at = builder.unravel(number, {groups, panels});
    Lanes lanes = builder.makeLanes(panelWidth);
    auto addTap = [&](const Dim &tap, ValueRange before) {
      auto [buffer, start] = findTap(pixel, tap);
      return builder.reduce(0, depth, depth, before, [&](const Dim &k, ValueRange sum) {
        Value x = math.fromStorage(builder.load(buffer, start + at[0] * depth + k, lanes));
        Value weights = ElementEmitter(builder, lanes)
                            .emit(form.factor, {tap * groups + at[0], at[1], k, lanes.lane});
        return Values{math.multiplyAdd(x, weights, sum[0])};
      });
    };
    Value sum = builder.reduce(0, taps * taps, taps * taps, math.splat(0, panelWidth), addTap)[0];
    Dim position = at[0] * columns + at[1] * panelWidth - piece.firstChannel;
    builder.store(sum, sums, panelWidth + position + lanes.lane, lanes);
  };
  auto fill = [&](RowFunction element) {
    builder.loopVectors(piece.channels, width, [&](const Dim &channel, const Lanes &lanes) {
      builder.store(element(channel, lanes), pixels, pixel.offset + channel, lanes);
    });
  };
  auto multiply = [&] {
    builder.loop(findPanel(firstGroup, 0), findPanel(endGroup - 1, piece.channels - 1) + 1,
                 groups * panels, multiplyPanel);
    fill([&](const Dim &channel, const Lanes &lanes) {
      return builder.load(sums, panelWidth + channel, lanes);
    });
  };
  // A sparse image has many windows of zeros, which must not cost a product.
  Value hasTerms = builder.branch(
      piece.isFinite,
      [&] {
        return Values{hasNonZeroInput(pixel, firstGroup * depth, (endGroup - firstGroup) * depth)};
      },
      [&] { return Values{builder.isLess(0, 1)}; })[0];
  builder.when(hasTerms, multiply, [&] {
    fill([&](const Dim &, const Lanes &lanes) { return math.splat(0, lanes.count); });
  });
}

std::pair<Value, Dim> OutputTile::findTap(const Pixel &pixel, const Dim &tap) {
  Shape shape = getShape(form.image), shift = builder.unravel(tap, {taps, taps});
  Dim y = pixel.index[1] + shift[0] - form.low[0], x = pixel.index[2] + shift[1] - form.low[1];
  Value image = builder.getBuffer(form.image), isInside = isInImage(y, x);
  return builder.orZeros(isInside, image, linearize({pixel.index[0], y, x, 0}, shape),
                         builder.getZeros(image, shape.back().getConstantTerm()));
}

Value OutputTile::hasNonZeroInput(const Pixel &pixel, const Dim &firstInput, const Dim &inputs) {
  auto addTap = [&](const Dim &tap, ValueRange total) {
    auto [buffer, start] = findTap(pixel, tap);
    auto read = [&](const Dim &k, const Lanes &lanes) {
      return math.unary(UnaryKind::Abs,
                        math.fromStorage(builder.load(buffer, start + firstInput + k, lanes)));
    };
    return Values{accumulate(builder, math, BinaryKind::Add, builder.let(inputs), total[0], read)};
  };
  Value zeros = math.splat(0, 2 * width);
  return isAnyLane(math.compare(
      Predicate::Ne, builder.reduce(0, taps * taps, taps * taps, zeros, addTap)[0], zeros));
}

/// The pixel is one tap of one input channel. Its sum is over the whole batch, and so in `f64`.
void OutputTile::sumFilterGradient(const Pixel &pixel) {
  Shape image = getShape(form.image), windows = getShape(form.factor);
  Dim depth = getShape(form.op->getResult(0)).front(), groups = floorDiv(image.back(), depth),
      columns = floorDiv(windows.back(), groups);
  Type f64 = builder.getF64Type();
  Arithmetic wide(builder, f64);
  Value sums = builder.allocate(f64, piece.channels);
  builder.loopVectors(piece.channels, width, [&](const Dim &channel, const Lanes &lanes) {
    builder.store(wide.splat(0, lanes.count), sums, channel, lanes);
  });

  auto addWindow = [&](const Dim &group, const Dim &example, const Dim &row, const Dim &column) {
    Dim y = row + pixel.index[1] - form.low[0], x = column + pixel.index[2] - form.low[1];
    auto read = [&] {
      return Values{ElementEmitter(builder, Lanes())
                        .emit(form.image, {example, y, x, group * depth + pixel.index[0]})};
    };
    Value zero = math.splat(0, 1);
    Value input = builder.branch(isInImage(y, x), read, [&] { return Values{zero}; })[0];
    Dim begin = 0, end = piece.channels;
    if (groups != 1) {
      begin = max(group * columns - piece.firstChannel, 0);
      end = min((group + 1) * columns - piece.firstChannel, end);
    }
    auto addVector = [&](const Dim &position, const Lanes &lanes) {
      Dim channel = begin + position;
      Value dy = ElementEmitter(builder, lanes)
                     .emit(form.factor, {example, row, column, piece.firstChannel + channel});
      Value sum = wide.multiplyAdd(builder.spread(math.cast(input, f64), lanes.count),
                                   math.cast(dy, f64), builder.load(sums, channel, lanes));
      builder.store(sum, sums, channel, lanes);
    };
    // Ordinary data comes here for a channel that a ReLU leaves nearly all zero.
    Value isZero = isAnyLane(math.compare(Predicate::Eq, input, zero));
    builder.when(
        builder.createOrFold<arith::AndIOp>(isZero, piece.isFinite), [] {},
        [&] { builder.loopVectors(builder.let(end - begin), width, addVector); });
  };
  auto [firstGroup, endGroup] = findGroups(columns);
  builder.loop(firstGroup, endGroup, groups, [&](const Dim &group) {
    builder.loop(0, windows[0] * windows[1], windows[0] * windows[1], [&](const Dim &line) {
      Shape at = builder.unravel(line, ArrayRef(windows).take_front(2));
      builder.loop(0, windows[2], windows[2],
                   [&](const Dim &column) { addWindow(group, at[0], at[1], column); });
    });
  });
  builder.loopVectors(piece.channels, width, [&](const Dim &channel, const Lanes &lanes) {
    Value sum = wide.cast(builder.load(sums, channel, lanes), getElementType(form.image));
    builder.store(sum, pixels, pixel.offset + channel, lanes);
  });
}

} // namespace dropforge
