// The CPU's schedule for depthwise convolutions, and for grouped ones of up to 8 channels a group.
//
// Such a convolution has too little reduction depth for a GEMM. Instead the vector's lanes run
// along the channels, each lane with its own weights. One item of work is a small rectangle of
// output pixels, for one cache line of channels:
//
// 1. Pack the input *patch* under that rectangle onto the stack, with its zero padding, and the
//    filter's channels too. The loops that follow then have no border tests, and read no stride
//    that would crowd a few of the cache's sets.
// 2. For each row of the rectangle, which is a *strip*, keep one accumulator for each pixel. Each
//    input vector is loaded once and used by every window that covers it, and each weight is loaded
//    once for the whole strip.
// 3. Run the epilogue on the strip.
//
// With several channels in a group, each output needs inputs from other lanes. Packing therefore
// stores one vector for each *member* of a group, with that member broadcast over its group's
// lanes. For groups of two:
//
//   input       a0 a1 b0 b1 c0 c1
//   member 0    a0 a0 b0 b0 c0 c0
//   member 1    a1 a1 b1 b1 c1 c1
//
// The members then act as more taps of a plain depthwise convolution.
//
// Packing also widens narrow operands, so a quantised image is bytes in memory and nowhere else.

#include "codegen/CPU/Convolution.h"
#include "codegen/CPU/EvenSplit.h"

namespace dropforge {
namespace {

/// The size to aim at for a packed patch, which is most of a first-level cache.
constexpr int64_t patchBytes = 24 << 10;

/// One spatial axis of the convolution. A 1-D convolution is treated as a 2-D one of a single row.
struct Axis {
  Dim input = 1, output = 1, low = 0;
  int64_t taps = 1, stride = 1, dilation = 1;
  int64_t outputsPerPatch = 1;

  /// An `axis` of -1 is that missing vertical axis.
  Axis(ConvOp op, int64_t axis) {
    if (axis < 0)
      return;
    WindowAttr window = op.getWindow();
    input = getShape(op.getInput())[axis + 1];
    output = getShape(op)[axis + 1];
    low = window.getLow()[axis];
    taps = window.getSize()[axis];
    stride = window.getStride()[axis];
    dilation = window.getDilation()[axis];
  }

  /// Chooses `outputsPerPatch`.
  void split(int64_t maxOutputs) {
    outputsPerPatch =
        output.isStatic() ? EvenSplit(output.getConstantTerm(), maxOutputs, 1).length : maxOutputs;
  }
  int64_t getInputsPerPatch() const {
    return (outputsPerPatch - 1) * stride + (taps - 1) * dilation + 1;
  }
};

/// The type to sum in. For bytes that is `f32` while it holds every sum exactly, since a
/// multiply-add of floats is faster than one of integers.
Type chooseSumType(ConvOp op) {
  Dim terms = product(ArrayRef(getShape(op.getFilter())).drop_back());
  bool fitsFloat = isByteInteger(op.getInput().getType()) &&
                   isByteInteger(op.getFilter().getType()) &&
                   isKnownLessOrEqual(terms * UINT8_MAX * UINT8_MAX, 1 << 24);
  return fitsFloat ? Builder(op).getF32Type() : getElementType(op);
}

class DepthwiseConv {
public:
  DepthwiseConv(KernelBuilder &builder, ConvOp op)
      : builder(builder), op(op), type(chooseSumType(op)), math(builder, type),
        down(op, getRank(op) - 4), across(op, getRank(op) - 3),
        channels(getShape(op).back().getConstantTerm()),
        members(channels / int64_t(op.getGroups())), width(builder.target.getLanes(type)),
        patchChannels(std::max({members, width, bufferAlignment / getRegisterBytes()})),
        channelPieces(channels, patchChannels, patchChannels) {
    // Each pixel of a strip takes one register for its accumulator, and may keep a weight live in
    // another.
    across.split((builder.target.vectorRegisters - 2) / 2);
    // The patch then gets as many rows as fit. Fewer than 4 would spend too much on the rows that
    // neighbouring patches share.
    int64_t patchRows =
        patchBytes / (across.getInputsPerPatch() * members * patchChannels * getRegisterBytes());
    down.split(
        std::clamp<int64_t>((patchRows - down.getInputsPerPatch()) / down.stride + 1, 4, 16));
    auto allocate = [&](int64_t count) {
      return builder.allocateStack(math.getRegisterType(), count * patchChannels);
    };
    patch = allocate(down.getInputsPerPatch() * across.getInputsPerPatch() * members);
    filter = allocate(down.taps * across.taps * members);
    stripSums = allocate(across.outputsPerPatch);
  }

  void emit() {
    Shape grid = {getShape(op)[0], ceilDiv(down.output, down.outputsPerPatch),
                  ceilDiv(across.output, across.outputsPerPatch), channelPieces.count};
    // A task's budget is for elements that come from memory, and a multiply-add costs about an
    // eighth.
    int64_t work = down.outputsPerPatch * across.outputsPerPatch * patchChannels * down.taps *
                   across.taps * members;
    builder.distribute(product(grid), 8 * Target::elementsPerTask / work, [&](const Dim &item) {
      Shape index = builder.unravel(item, grid);
      at = {index[0], index[1] * down.outputsPerPatch, index[2] * across.outputsPerPatch, index[3]};
      withChannels([&](const Dim &channel, const Lanes &lanes) {
        packFilter(channel, lanes);
        packPatch(channel, lanes);
      });
      Dim rows = min(down.output - at.row, down.outputsPerPatch);
      builder.loop(0, rows, down.outputsPerPatch, [&](const Dim &row) {
        builder.loopVectors(patchChannels, width,
                            std::bind_front(&DepthwiseConv::accumulateStrip, this, row));
        withChannels(std::bind_front(&DepthwiseConv::emitEpilogue, this, row));
      });
    });
  }

private:
  /// The first output of the current patch. `piece` is an index into `channelPieces`.
  struct PatchOrigin {
    Dim image, row, column, piece;
  };

  int64_t getRegisterBytes() const { return math.getRegisterType().getIntOrFloatBitWidth() / 8; }

  Shape getIndex(const Dim &row, const Dim &column, const Dim &channel) {
    return getRank(op) == 4 ? Shape{at.image, row, column, channel}
                            : Shape{at.image, column, channel};
  }

  /// Calls `body` with all of the patch's channels as one vector.
  void withChannels(function_ref<void(const Dim &channel, const Lanes &)> body) {
    channelPieces.withLength(builder, at.piece, [&](int64_t length) {
      Lanes lanes = builder.makeLanes(length);
      body(at.piece * channelPieces.length + lanes.lane, lanes);
    });
  }

  /// Stores `vector` as vector number `position` of a packed buffer, with zeros in the lanes past
  /// the last channel. If a `member` is given, each group's lanes all take that channel of the
  /// group.
  void storePacked(Value vector, std::optional<int64_t> member, Value buffer, const Dim &position) {
    int64_t count = getLaneCount(vector);
    auto sources = llvm::map_to_vector(llvm::seq(patchChannels), [&](int64_t lane) {
      return lane >= count ? count : member ? lane - lane % members + *member : lane;
    });
    Lanes lanes = builder.makeLanes(patchChannels);
    builder.store(vector::ShuffleOp::create(builder, vector, math.splat(0, count), sources), buffer,
                  position * patchChannels + lanes.lane, lanes);
  }

  /// Reads one of the op's operands, in the type of the sums.
  Value read(Value operand, const Dim &offset, const Lanes &lanes) {
    Arithmetic own(builder, getElementType(operand));
    return own.cast(own.fromStorage(builder.load(builder.getBuffer(operand), offset, lanes)), type);
  }

  void packFilter(const Dim &channel, const Lanes &lanes) {
    int64_t count = down.taps * across.taps * members;
    builder.loop(0, count, count, [&](const Dim &row) {
      storePacked(read(op.getFilter(), row * channels + channel, lanes), std::nullopt, filter, row);
    });
  }

  void packPatch(const Dim &channel, const Lanes &lanes) {
    Value padding = op.getPad() ? read(op.getPad(), 0, lanes) : math.splat(0, lanes.count);
    int64_t columns = across.getInputsPerPatch();
    Dim left = at.column * across.stride - across.low;
    auto both = [&](Value x, Value y) { return builder.createOrFold<arith::AndIOp>(x, y); };
    Value hasColumns = builder.isLess(-1, left);
    hasColumns = both(hasColumns, builder.isLess(left + columns - 1, across.input));
    builder.loop(0, down.getInputsPerPatch(), down.getInputsPerPatch(), [&](const Dim &row) {
      Dim y = at.row * down.stride + row - down.low;
      Value hasRow = builder.isWithin(y, down.input);
      auto packRow = [&](bool testsBorder) {
        builder.loop(0, columns, columns, [&](const Dim &column) {
          auto readPixel = [&] {
            Shape index = getIndex(y, left + column, channel);
            return Values{read(op.getInput(), linearize(index, getShape(op.getInput())), lanes)};
          };
          Value isInside = testsBorder ? both(hasRow, builder.isWithin(left + column, across.input))
                                       : builder.emitBool(true);
          Value vector = builder.branch(isInside, readPixel, [&] { return Values{padding}; })[0];
          for (int64_t member : llvm::seq(members))
            storePacked(vector, member, patch, (row * columns + column) * members + member);
        });
      };
      builder.when(both(hasRow, hasColumns), [&] { packRow(false); }, [&] { packRow(true); });
    });
  }

  /// Computes one register's worth of channels for each pixel in `row` of the patch's outputs.
  void accumulateStrip(const Dim &row, const Dim &channel, const Lanes &lanes) {
    auto addFilterRow = [&](const Dim &filterRow, const Dim &member, Values sums) {
      auto load = [&](Value buffer, const Dim &position) {
        return builder.load(buffer, (position * members + member) * patchChannels + channel, lanes);
      };
      Dim start = (row * down.stride + filterRow * down.dilation) * across.getInputsPerPatch();
      Values weights(across.taps);
      for (int64_t column : llvm::seq(across.getInputsPerPatch())) {
        Value input = load(patch, start + column);
        for (auto [tap, weight] : llvm::enumerate(weights)) {
          // This input is under `tap` of the window that starts at `origin`, if there is one.
          int64_t origin = column - int64_t(tap) * across.dilation, pixel = origin / across.stride;
          if (origin < 0 || origin % across.stride != 0 || pixel >= across.outputsPerPatch)
            continue;
          weight = weight ? weight : load(filter, filterRow * across.taps + int64_t(tap));
          sums[pixel] = math.multiplyAdd(input, weight, sums[pixel]);
        }
      }
      return sums;
    };
    Values sums = builder.loopCarrying(
        0, down.taps, down.taps, Values(across.outputsPerPatch, math.splat(0, lanes.count)),
        [&](const Dim &filterRow, ValueRange carried) {
          return builder.loopCarrying(0, members, members, carried,
                                      std::bind_front(addFilterRow, filterRow));
        });
    for (auto [pixel, sum] : llvm::enumerate(sums))
      builder.store(sum, stripSums, int64_t(pixel) * patchChannels + channel, lanes);
  }

  /// Stores the results for the pixels of the strip that lie inside the image.
  void emitEpilogue(const Dim &row, const Dim &channel, const Lanes &lanes) {
    builder.loop(0, min(across.output - at.column, across.outputsPerPatch), across.outputsPerPatch,
                 [&](const Dim &pixel) {
                   Value sum = builder.load(stripSums, pixel * patchChannels + lanes.lane, lanes);
                   if (type != getElementType(op))
                     sum = arith::FPToSIOp::create(
                         builder, VectorType::get(lanes.count, getElementType(op)), sum);
                   ElementEmitter(builder, lanes)
                       .storeResults(op, getIndex(at.row + row, at.column + pixel, channel), sum);
                 });
  }

  KernelBuilder &builder;
  ConvOp op;
  Type type;
  Arithmetic math;
  Axis down, across;
  int64_t channels;
  int64_t members;       ///< The channels in one group.
  int64_t width;         ///< The lanes of a register.
  int64_t patchChannels; ///< A cache line of channels, or more if a group or a register is wider.
  EvenSplit channelPieces;
  Value patch;     ///< `[rows, columns, members, patchChannels]`
  Value filter;    ///< `[taps, members, patchChannels]`
  Value stripSums; ///< `[pixels, patchChannels]`
  PatchOrigin at;
};

} // namespace

void scheduleDepthwiseConv(KernelBuilder &builder, ConvOp op) { DepthwiseConv(builder, op).emit(); }

} // namespace dropforge
