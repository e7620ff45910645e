#include "codegen/Builder/Random.h"

#include "codegen/Builder/ElementEmitter.h"
#include "codegen/Builder/Philox.h"
#include "codegen/KernelInfo.h"
#include "dropforge/IR/ElementChecks.h"
#include "dropforge/abi.h"

namespace dropforge {
namespace {

/// The random bits that decide whether one element is dropped. With 16, a Philox block serves eight
/// elements, and the generator keeps up with memory.
constexpr int dropoutBits = 16;

/// The random bytes of one op in one run: Philox blocks 0, 1, 2 and so on, read as an array of
/// little-endian integers with one for each element.
class BitStream {
public:
  /// Derives the four words that identify the stream of `op` in this run: its Philox key, and the
  /// high half of its counter. They mix the session's `DfKey`, the op's site and seed, and the
  /// iteration of each loop around the op.
  template <typename Op>
  static Values derive(KernelBuilder &builder, Op op) {
    auto load = [&](size_t byte) {
      Bits word(builder, builder.load(builder.getBuffer(op.getKey()), int64_t(byte / 4), Lanes()));
      return word.to<arith::ExtUIOp>(builder.getI64Type());
    };
    Bits step = load(offsetof(DfKey, step));
    auto words = emitPhilox({step, load(offsetof(DfKey, step) + 4), step.splat(op.getSite()),
                             load(offsetof(DfKey, stream))},
                            {load(offsetof(DfKey, seed)), load(offsetof(DfKey, seed) + 4)});
    for (const Dim &iteration :
         op.getIterationsAttr() ? op.getIterationsAttr().getDims() : ArrayRef<Dim>()) {
      Bits number(builder, builder.emit(iteration, Lanes()));
      words = emitPhilox({number, number >> 32, words[2], words[3]}, {words[0], words[1]});
    }
    return {words[0], words[1], words[2] ^ op.getSeed(), words[3] ^ (op.getSeed() >> 32)};
  }

  /// `derived` starts with the words from `derive`. Each element takes an integer of `bits` bits.
  BitStream(KernelBuilder &builder, ArrayRef<Value> derived, int bits)
      : builder(builder), derived(derived.take_front(4)), type(builder.getIntegerType(bits)),
        perBlock(128 / bits) {}

  /// The stream's integers at `position`. Contiguous lanes share their Philox blocks.
  Value read(const Dim &position, const Lanes &lanes) {
    if (builder.isUniform(position))
      return builder.broadcast(readPerLane(position, Lanes()), lanes.count);
    std::optional<Dim> first = builder.matchStride(position, lanes, 1);
    if (!first)
      return readPerLane(position, lanes);

    // Generate all blocks that the vector overlaps, and drop the integers before its first lane.
    Dim block = floorDiv(*first, perBlock), skipped = *first - block * perBlock;
    // The stack, which a shift by a run-time amount needs, is slow memory on a GPU.
    if (!skipped.isStatic() && builder.target.isGpu())
      return readPerLane(position, lanes);
    int64_t maxSkipped = skipped.getStatic().value_or(perBlock - 1);
    Lanes blocks = builder.makeLanes(llvm::divideCeilSigned(maxSkipped + lanes.count, perBlock));
    Value integers = readBlocks(block + blocks.lane, blocks);
    if (skipped.isStatic())
      return vector::ShuffleOp::create(
          builder, integers, integers,
          llvm::to_vector(llvm::seq(maxSkipped, maxSkipped + lanes.count)));
    // A shuffle needs constant lane numbers, so a shift by a run-time amount goes through the
    // stack.
    Value buffer = builder.allocateStack(type, getLaneCount(integers));
    vector::StoreOp::create(builder, integers, buffer, builder.emit(0));
    return builder.load(buffer, skipped + lanes.lane, {lanes.count, lanes.lane});
  }

private:
  /// Generates the block with the number that each lane holds, and returns its low and high 64
  /// bits.
  std::pair<Bits, Bits> generate(Bits block) {
    auto broadcast = [&](size_t word) {
      return Bits(builder, builder.broadcast(derived[word], getLaneCount(block)));
    };
    auto words =
        emitPhilox({block, block >> 32, broadcast(2), broadcast(3)}, {broadcast(0), broadcast(1)});
    return {getLowHalf(words[0]) | (words[1] << 32), getLowHalf(words[2]) | (words[3] << 32)};
  }

  /// The integers of consecutive blocks, as one vector in the stream's order.
  Value readBlocks(const Dim &block, const Lanes &blocks) {
    auto [low, high] = generate({builder, builder.emit(block, blocks)});
    return vector::BitCastOp::create(builder, VectorType::get(blocks.count * perBlock, type),
                                     vector::InterleaveOp::create(builder, low, high));
  }

  /// The block that holds each lane's position. Lanes that are known to share a block get one
  /// value, from which LLVM computes the block once. A short contiguous vector lies in two.
  std::pair<Bits, Bits> generateForLanes(const Dim &position, Bits positions, const Lanes &lanes) {
    if (Dim block = floorDiv(position, perBlock); builder.isUniform(block))
      return generate({builder, builder.emit(block, lanes)});
    std::optional<Dim> first = builder.matchStride(position, lanes, 1);
    if (!first || lanes.count <= 2 || lanes.count > perBlock)
      return generate(positions >> llvm::Log2_64(perBlock));
    Dim block = floorDiv(*first, perBlock);
    auto [low, high] = generate({builder, builder.emit(block, lanes)});
    auto [nextLow, nextHigh] = generate({builder, builder.emit(block + 1, lanes)});
    Bits offset(builder, builder.emit(mod(*first, perBlock) + lanes.lane, lanes));
    return {offset.selectIfBelow(perBlock, low, nextLow),
            offset.selectIfBelow(perBlock, high, nextHigh)};
  }

  /// Takes one integer from each lane's block.
  Value readPerLane(const Dim &position, const Lanes &lanes) {
    Bits positions(builder, builder.emit(position, lanes));
    auto [low, high] = generateForLanes(position, positions, lanes);
    Bits bit = (positions & (perBlock - 1)) * type.getWidth();
    Value shifted = bit.selectIfBelow(64, low, high) >> (bit & 63);
    return type.getWidth() == 64 ? shifted : Bits(builder, shifted).to<arith::TruncIOp>(type);
  }

  KernelBuilder &builder;
  Values derived;
  IntegerType type;
  int64_t perBlock; ///< The integers in one 128-bit block.
};

/// The six values that a task computes once for a dropout: the four words of its stream, the
/// threshold below which a random integer drops its element, and the scale.
Values getDropoutConstants(KernelBuilder &builder, DropoutOp op) {
  return builder.emitOncePerTask(op, [&] {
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

    // Round `ratio * 2^16` to the nearest integer, but keep a positive ratio from becoming 0. The
    // cast below saturates, which keeps a ratio just under 1 from dropping everything.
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
  BitStream stream(
      builder, builder.emitOncePerTask(op, [&] { return BitStream::derive(builder, op); }), bits);
  // Keep only as many bits as the type holds exactly, so that no result rounds up to 1.
  Bits numerator =
      Bits(builder, stream.read(linearize(index, getShape(op)), lanes)) >> (bits - precision);
  Arithmetic math(builder, type);
  return math.mul(numerator.to<arith::SIToFPOp>(math.getRegisterType()),
                  math.splat(std::ldexp(1, -precision), lanes.count));
}

Value emitDropoutMask(KernelBuilder &builder, DropoutOp op, ArrayRef<Dim> index,
                      const Lanes &lanes) {
  // Elements that differ only along `axes` share one random integer.
  Shape maskIndex(index), maskShape = getShape(op.getMask());
  for (int64_t axis : op.getAxes()) {
    maskIndex[axis] = 0;
    maskShape[axis] = 1;
  }
  Values constants = getDropoutConstants(builder, op);
  Value threshold = constants[4];
  Arithmetic math(builder, builder.getIntegerType(dropoutBits, /*isSigned=*/false));
  auto draw = [&] {
    return Values{
        BitStream(builder, constants, dropoutBits).read(linearize(maskIndex, maskShape), lanes)};
  };
  // A dropout that is switched off at run time skips the generator.
  Value isOn = builder.emitBool(true);
  if (getElementCheck(op))
    isOn = vector::ExtractOp::create(builder,
                                     math.compare(Predicate::Ne, threshold, math.splat(0, 1)), 0);
  Value draws = builder.branch(isOn, draw, [&] { return Values{math.splat(0, lanes.count)}; })[0];
  return math.compare(Predicate::Le, builder.broadcast(threshold, lanes.count), draws);
}

Value emitDropoutScale(KernelBuilder &builder, DropoutOp op, const Lanes &lanes) {
  return builder.broadcast(getDropoutConstants(builder, op)[5], lanes.count);
}

} // namespace dropforge
