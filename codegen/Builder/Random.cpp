#include "codegen/Builder/Random.h"

#include "codegen/Builder/ElementEmitter.h"
#include "codegen/Builder/Philox.h"
#include "codegen/KernelInfo.h"
#include "dropforge/IR/ElementChecks.h"
#include "dropforge/abi.h"

namespace dropforge {
namespace {

/// Sixteen bits for each decision let dropout keep up with memory.
constexpr int dropoutBits = 16;

/// The random bytes of one op in one run: Philox blocks 0, 1, 2 and so on, read as an array of
/// little-endian integers with one for each element.
class BitStream {
public:
  /// Mixes the run's key with the op's site, to the key and the high counter of this stream.
  template <typename Op>
  static Values derive(KernelBuilder &builder, Op op) {
    auto load = [&](size_t byte) {
      Words word(builder, builder.load(builder.getBuffer(op.getKey()), int64_t(byte / 4), Lanes()));
      return word.to<arith::ExtUIOp>(builder.getI64Type());
    };
    Words step = load(offsetof(DfKey, step));
    auto words = emitPhilox({step, load(offsetof(DfKey, step) + 4), step.filled(op.getSite()),
                             load(offsetof(DfKey, stream))},
                            {load(offsetof(DfKey, seed)), load(offsetof(DfKey, seed) + 4)});
    for (const Dim &turn :
         op.getIterationsAttr() ? op.getIterationsAttr().getDims() : ArrayRef<Dim>()) {
      Words number(builder, builder.emit(turn, Lanes()));
      words = emitPhilox({number, number >> 32, words[2], words[3]}, {words[0], words[1]});
    }
    return {words[0], words[1], words[2] ^ op.getSeed(), words[3] ^ (op.getSeed() >> 32)};
  }

  BitStream(KernelBuilder &builder, ArrayRef<Value> derived, int bits)
      : builder(builder), derived(derived.take_front(4)), type(builder.getIntegerType(bits)),
        perBlock(128 / bits) {}

  /// The integers at `position`, by the cheapest means that it allows.
  Value read(const Dim &position, const Lanes &lanes) {
    if (builder.isUniform(position))
      return builder.spread(readScattered(position, Lanes()), lanes.count);
    std::optional<Dim> first = builder.matchStride(position, lanes, 1);
    if (!first)
      return readScattered(position, lanes);

    Dim block = floorDiv(*first, perBlock), skipped = *first - block * perBlock;
    int64_t mostSkipped = skipped.getStatic().value_or(perBlock - 1);
    Lanes blocks = builder.makeLanes(llvm::divideCeilSigned(mostSkipped + lanes.count, perBlock));
    Value integers = readBlocks(block + blocks.lane, blocks);
    if (skipped.isStatic())
      return vector::ShuffleOp::create(
          builder, integers, integers,
          llvm::to_vector(llvm::seq(mostSkipped, mostSkipped + lanes.count)));
    // A shift by a run-time number of lanes goes through memory.
    Value buffer = builder.allocate(type, getLaneCount(integers));
    vector::StoreOp::create(builder, integers, buffer, builder.emit(0));
    return builder.load(buffer, skipped + lanes.lane, {lanes.count, lanes.lane});
  }

private:
  /// The low and the high 64 bits of one block in each lane.
  std::pair<Words, Words> generate(Words block) {
    auto spread = [&](size_t word) {
      return Words(builder, builder.spread(derived[word], getLaneCount(block)));
    };
    auto words = emitPhilox({block, block >> 32, spread(2), spread(3)}, {spread(0), spread(1)});
    return {getLowHalf(words[0]) | (words[1] << 32), getLowHalf(words[2]) | (words[3] << 32)};
  }

  Value readBlocks(const Dim &block, const Lanes &blocks) {
    auto [low, high] = generate({builder, builder.emit(block, blocks)});
    return vector::BitCastOp::create(builder, VectorType::get(blocks.count * perBlock, type),
                                     vector::InterleaveOp::create(builder, low, high));
  }

  /// Spends a whole block on each lane.
  Value readScattered(const Dim &position, const Lanes &lanes) {
    Words positions(builder, builder.emit(position, lanes));
    auto [low, high] = generate(positions >> llvm::Log2_64(perBlock));
    Words bit = (positions & (perBlock - 1)) * type.getWidth();
    Value shifted = bit.choose(64, low, high) >> (bit & 63);
    return type.getWidth() == 64 ? shifted : Words(builder, shifted).to<arith::TruncIOp>(type);
  }

  KernelBuilder &builder;
  Values derived;
  IntegerType type;
  int64_t perBlock;
};

/// What a task computes once for a dropout: its stream, then its threshold and its scale.
Values prepare(KernelBuilder &builder, DropoutOp op) {
  return builder.getPrelude(op, [&] {
    Type f64 = builder.getF64Type();
    Arithmetic math(builder, f64);
    Value ratio = Arithmetic(builder, getElementType(op.getRatio()))
                      .cast(ElementEmitter(builder, Lanes()).emit(op.getRatio(), {}), f64);
    Value zero = math.splat(0, 1), one = math.splat(1, 1);
    if (getElementCheck(op)) {
      Value isValid = math.binary(BinaryKind::And, math.compare(Predicate::Le, zero, ratio),
                                  math.compare(Predicate::Lt, ratio, one));
      auto report = [&] {
        builder.reportFault(op,
                            arith::BitcastOp::create(builder, builder.getI64Type(),
                                                     vector::ExtractOp::create(builder, ratio, 0)));
      };
      builder.when(vector::ExtractOp::create(builder, isValid, 0), [] {}, report);
    }

    // Rounded to the nearest, except that no positive ratio becomes 0, and none becomes 1.
    constexpr double levels = 1 << dropoutBits;
    Value threshold = math.multiplyAdd(ratio, math.splat(levels, 1), math.splat(0.5, 1));
    threshold = math.select(math.compare(Predicate::Lt, zero, ratio),
                            math.binary(BinaryKind::Max, threshold, one), zero);
    Values values = BitStream::derive(builder, op);
    values.push_back(math.cast(threshold, builder.getIntegerType(dropoutBits, /*isSigned=*/false)));
    values.push_back(math.cast(math.div(one, math.sub(one, ratio)), getElementType(op.getInput())));
    return values;
  });
}

} // namespace

Value emitUniform(KernelBuilder &builder, RandomOp op, ArrayRef<Dim> index, const Lanes &lanes) {
  auto type = cast<FloatType>(getElementType(op));
  int bits = type.isF64() ? 64 : 32, precision = int(type.getFPMantissaWidth());
  BitStream stream(builder, builder.getPrelude(op, [&] { return BitStream::derive(builder, op); }),
                   bits);
  // Only as many bits as the type holds exactly, so that nothing rounds up to 1.
  Words numerator =
      Words(builder, stream.read(linearize(index, getShape(op)), lanes)) >> (bits - precision);
  Arithmetic math(builder, type);
  return math.mul(numerator.to<arith::SIToFPOp>(math.getRegisterType()),
                  math.splat(std::ldexp(1, -precision), lanes.count));
}

Value emitDropoutMask(KernelBuilder &builder, DropoutOp op, ArrayRef<Dim> index,
                      const Lanes &lanes) {
  Shape maskIndex(index), maskShape = getShape(op.getMask());
  for (int64_t axis : op.getAxes()) {
    maskIndex[axis] = 0;
    maskShape[axis] = 1;
  }
  Values prepared = prepare(builder, op);
  Value threshold = prepared[4];
  Arithmetic math(builder, builder.getIntegerType(dropoutBits, /*isSigned=*/false));
  auto draw = [&] {
    return Values{
        BitStream(builder, prepared, dropoutBits).read(linearize(maskIndex, maskShape), lanes)};
  };
  // A dropout that is switched off at run time skips the generator.
  Value isOn = builder.isLess(0, 1);
  if (getElementCheck(op))
    isOn = vector::ExtractOp::create(builder,
                                     math.compare(Predicate::Ne, threshold, math.splat(0, 1)), 0);
  Value draws = builder.branch(isOn, draw, [&] { return Values{math.splat(0, lanes.count)}; })[0];
  return math.compare(Predicate::Le, builder.spread(threshold, lanes.count), draws);
}

Value emitDropoutScale(KernelBuilder &builder, DropoutOp op, const Lanes &lanes) {
  return builder.spread(prepare(builder, op)[5], lanes.count);
}

} // namespace dropforge
