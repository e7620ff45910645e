#include "codegen/CPU/Winograd/TileTransform.h"

#include "codegen/CPU/RowVectors.h"

namespace dropforge {

/// With at most this many channels in a piece, a half-transformed tile fits the first-level cache.
static constexpr int64_t maxPieceChannels = 128;

TileTransform::TileTransform(KernelBuilder &builder, Value image, DenseElementsAttr matrix,
                             Source source, Sink sink)
    : builder(builder), math(builder, getElementType(image)), source(std::move(source)),
      sink(std::move(sink)), matrix(matrix.getValues<double>()),
      outputSide(matrix.getType().getDimSize(0)), inputSide(matrix.getType().getDimSize(1)),
      width(builder.target.getLanes(getElementType(image))),
      channelPieces(getShape(image).back().getConstantTerm(), maxPieceChannels, 2 * width),
      halfTransformed(builder.allocateStack(math.getRegisterType(),
                                            outputSide * inputSide * channelPieces.length)) {}

TileTransform::TileTransform(KernelBuilder &builder, const DirectConv &direct,
                             DenseElementsAttr matrix, Source source)
    : TileTransform(builder, direct.op->getResult(0), matrix, std::move(source), nullptr) {
  output.emplace(builder, direct, outputSide, inputSide, channelPieces.length);
}

TileTransform::Source TileTransform::readImage(KernelBuilder &builder, Value image, int64_t stride,
                                               ArrayRef<int64_t> low) {
  Value zeros = builder.getZeros(builder.getBuffer(image), maxPieceChannels);
  return [=, &builder](ArrayRef<Dim> tile, const Dim &row, const Dim &column,
                       const Dim &firstChannel) -> Reader {
    Shape shape = getShape(image);
    Dim y = tile[1] * stride + row - low[0], x = tile[2] * stride + column - low[1];
    Value isInside = builder.isWithin(y, shape[1]);
    isInside = builder.createOrFold<arith::AndIOp>(isInside, builder.isWithin(x, shape[2]));
    auto [buffer, start] = builder.selectOrPadding(
        isInside, builder.getBuffer(image), linearize({tile[0], y, x, firstChannel}, shape), zeros);
    return [=, &builder](const Dim &channel, const Lanes &lanes) {
      return Arithmetic(builder, getElementType(image))
          .fromStorage(builder.load(buffer, start + channel, lanes));
    };
  };
}

void TileTransform::emitKernel(ArrayRef<Dim> tiles) {
  Shape grid(tiles);
  grid.push_back(channelPieces.count);
  int64_t side = std::max(inputSide, outputSide), elements = side * side * channelPieces.length;
  builder.distribute(product(grid), Target::elementsPerTask / elements, [&](const Dim &item) {
    Shape index = builder.unravel(item, grid);
    applyToPiece(ArrayRef(index).drop_back(), index.back());
  });
}

void TileTransform::apply(ArrayRef<Dim> tile) {
  builder.loop(0, channelPieces.count, channelPieces.count,
               [&](const Dim &piece) { applyToPiece(tile, piece); });
}

void TileTransform::applyToPiece(ArrayRef<Dim> tile, const Dim &piece) {
  Dim firstChannel = piece * channelPieces.length;
  channelPieces.withLength(builder, piece, [&](int64_t channels) {
    Value magnitude = transformColumns(tile, firstChannel, channels);
    if (output)
      return output->emit(tile, firstChannel, channels, magnitude,
                          std::bind_front(&TileTransform::transformRow, this));
    builder.loop(0, outputSide, outputSide, [&](const Dim &row) {
      builder.loopVectors(channels, width, [&](const Dim &channel, const Lanes &lanes) {
        for (auto [column, vector] : llvm::enumerate(transformRow(row, channel, lanes)))
          sink(tile, row, int64_t(column), firstChannel + channel, lanes, vector);
      });
    });
  });
}

Value TileTransform::transformColumns(ArrayRef<Dim> tile, const Dim &firstChannel,
                                      int64_t channels) {
  auto transformColumn = [&](const Dim &column, ValueRange magnitude) {
    auto readers = llvm::map_to_vector(
        llvm::seq(inputSide), [&](int64_t row) { return source(tile, row, column, firstChannel); });
    // Returns the vectors that it has read.
    auto transformVector = [&](const Dim &channel, const Lanes &lanes) {
      Values inputs;
      auto read = [&](int64_t row) { return inputs.emplace_back(readers[row](channel, lanes)); };
      for (auto [row, vector] : llvm::enumerate(multiply(read)))
        builder.store(vector, halfTransformed, getOffset(int64_t(row), column, channel), lanes);
      return inputs;
    };
    if (!output) {
      builder.loopVectors(channels, width, transformVector);
      return Values();
    }
    return Values{accumulateRow(builder, math, BinaryKind::Add, channels, magnitude[0],
                                [&](const Dim &channel, const Lanes &lanes) {
                                  return addMagnitudes(transformVector(channel, lanes));
                                })};
  };
  Values magnitude = builder.loopCarrying(
      0, inputSide, inputSide, output ? Values{math.splat(0, width)} : Values(), transformColumn);
  return output ? magnitude[0] : nullptr;
}

Values TileTransform::transformRow(const Dim &row, const Dim &channel, const Lanes &lanes) {
  return multiply([&](int64_t column) {
    return builder.load(halfTransformed, getOffset(row, column, channel), lanes);
  });
}

Values TileTransform::multiply(function_ref<Value(int64_t)> read) {
  Values inputs = llvm::map_to_vector<6>(llvm::seq(inputSide), read), sums(outputSide);
  int64_t lanes = getLaneCount(inputs[0]);
  const double *nextEntry = matrix.begin();
  for (Value &sum : sums) {
    for (Value input : inputs)
      if (double entry = *nextEntry++; entry != 0)
        sum = sum ? math.multiplyAdd(math.splat(entry, lanes), input, sum)
                  : math.mul(input, math.splat(entry, lanes));
    sum = sum ? sum : math.splat(0, lanes);
  }
  return sums;
}

Value TileTransform::addMagnitudes(ArrayRef<Value> terms) {
  if (terms.size() == 1)
    return math.unary(UnaryKind::Abs, terms[0]);
  Value left = addMagnitudes(terms.take_front(terms.size() / 2));
  return math.add(left, addMagnitudes(terms.drop_front(terms.size() / 2)));
}

} // namespace dropforge
