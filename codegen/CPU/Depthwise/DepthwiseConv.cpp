// The schedule for depthwise convolutions, and for others whose groups lie within a vector. It
// first copies a patch of the image to the stack, with its padding, so that nothing after that
// meets a border or a stride that crowds the cache's sets. A strip of neighbouring pixels then
// shares each load of a weight or an input.
//
// The copy spreads each channel of a group over that group's lanes, as a *member* of its own. So a
// group of several channels is just a depthwise one with more taps.

#include "codegen/CPU/Convolution.h"
#include "codegen/CPU/EvenSplit.h"

namespace dropforge {
namespace {

/// Most of a first-level cache.
constexpr int64_t patchBytes = 24 << 10;

/// One axis of the convolution. A one-dimensional one gets rows of size 1.
struct Axis {
  Dim input = 1, output = 1, low = 0;
  int64_t taps = 1, stride = 1, dilation = 1;
  int64_t step = 1; ///< The outputs of one patch.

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

  void cut(int64_t longest) {
    step = output.isStatic() ? Pieces(output.getConstantTerm(), longest, 1).length : longest;
  }
  int64_t getExtent() const { return (step - 1) * stride + (taps - 1) * dilation + 1; }
};

class NarrowGroups {
public:
  NarrowGroups(KernelBuilder &builder, ConvOp op)
      : builder(builder), op(op), type(getElementType(op)), math(builder, type),
        down(op, getRank(op) - 4), across(op, getRank(op) - 3),
        channels(getShape(op).back().getConstantTerm()),
        members(channels / int64_t(op.getGroups())), width(builder.target.getLanes(type)),
        depth(std::max({members, width, bufferAlignment / getRegisterBytes()})),
        pieces(channels, depth, depth) {
    // Each pixel of a strip takes a register for its sum, and may keep one busy with a weight.
    across.cut((builder.target.vectorRegisters - 2) / 2);
    int64_t lines = patchBytes / (across.getExtent() * members * depth * getRegisterBytes());
    down.cut(std::clamp<int64_t>((lines - down.getExtent()) / down.stride + 1, 4, 16));
    auto allocate = [&](int64_t count) {
      return builder.allocate(math.getRegisterType(), count * depth);
    };
    patch = allocate(down.getExtent() * across.getExtent() * members);
    filter = allocate(down.taps * across.taps * members);
    totals = allocate(across.step);
  }

  void emit() {
    Shape grid = {getShape(op)[0], ceilDiv(down.output, down.step),
                  ceilDiv(across.output, across.step), pieces.count};
    int64_t work = down.step * across.step * depth * down.taps * across.taps * members;
    builder.distribute(product(grid), 8 * builder.elementsPerTask / work, [&](const Dim &item) {
      Shape index = builder.unravel(item, grid);
      at = {index[0], index[1] * down.step, index[2] * across.step, index[3]};
      withChannels([&](const Dim &channel, const Lanes &lanes) {
        copyFilter(channel, lanes);
        copyPatch(channel, lanes);
      });
      builder.loop(0, min(down.output - at.row, down.step), down.step, [&](const Dim &row) {
        builder.loopVectors(depth, width, std::bind_front(&NarrowGroups::sumStrip, this, row));
        withChannels(std::bind_front(&NarrowGroups::finishStrip, this, row));
      });
    });
  }

private:
  /// Where the patch's outputs start.
  struct Place {
    Dim image, row, column, piece;
  };

  int64_t getRegisterBytes() const { return math.getRegisterType().getIntOrFloatBitWidth() / 8; }

  Shape getIndex(const Dim &row, const Dim &column, const Dim &channel) {
    return getRank(op) == 4 ? Shape{at.image, row, column, channel}
                            : Shape{at.image, column, channel};
  }

  void withChannels(function_ref<void(const Dim &channel, const Lanes &)> body) {
    pieces.withLength(builder, at.piece, [&](int64_t length) {
      Lanes lanes = builder.makeLanes(length);
      body(at.piece * pieces.length + lanes.lane, lanes);
    });
  }

  /// Fills the lanes past the last channel with zeros.
  void keep(Value vector, std::optional<int64_t> member, Value buffer, const Dim &position) {
    int64_t count = getLaneCount(vector);
    auto sources = llvm::map_to_vector(llvm::seq(depth), [&](int64_t lane) {
      return lane >= count ? count : member ? lane - lane % members + *member : lane;
    });
    Lanes lanes = builder.makeLanes(depth);
    builder.store(vector::ShuffleOp::create(builder, vector, math.splat(0, count), sources), buffer,
                  position * depth + lanes.lane, lanes);
  }

  void copyFilter(const Dim &channel, const Lanes &lanes) {
    int64_t count = down.taps * across.taps * members;
    builder.loop(0, count, count, [&](const Dim &row) {
      Value weights =
          builder.load(builder.getBuffer(op.getFilter()), row * channels + channel, lanes);
      keep(math.fromStorage(weights), std::nullopt, filter, row);
    });
  }

  void copyPatch(const Dim &channel, const Lanes &lanes) {
    builder.loop(0, down.getExtent(), down.getExtent(), [&](const Dim &row) {
      Dim y = at.row * down.stride + row - down.low;
      Value hasRow = builder.isWithin(y, down.input);
      builder.loop(0, across.getExtent(), across.getExtent(), [&](const Dim &column) {
        Dim x = at.column * across.stride + column - across.low;
        auto read = [&] {
          return Values{
              ElementEmitter(builder, lanes).emit(op.getInput(), getIndex(y, x, channel))};
        };
        Value vector = builder.branch(
            builder.createOrFold<arith::AndIOp>(hasRow, builder.isWithin(x, across.input)), read,
            [&] { return Values{math.splat(0, lanes.count)}; })[0];
        for (int64_t member : llvm::seq(members))
          keep(vector, member, patch, (row * across.getExtent() + column) * members + member);
      });
    });
  }

  void sumStrip(const Dim &row, const Dim &channel, const Lanes &lanes) {
    auto addLine = [&](const Dim &line, const Dim &member, Values sums) {
      auto load = [&](Value buffer, const Dim &position) {
        return builder.load(buffer, (position * members + member) * depth + channel, lanes);
      };
      Dim start = (row * down.stride + line * down.dilation) * across.getExtent();
      Values weights(across.taps);
      for (int64_t column : llvm::seq(across.getExtent())) {
        Value input = load(patch, start + column);
        for (auto [tap, weight] : llvm::enumerate(weights)) {
          int64_t origin = column - int64_t(tap) * across.dilation, pixel = origin / across.stride;
          if (origin < 0 || origin % across.stride != 0 || pixel >= across.step)
            continue;
          weight = weight ? weight : load(filter, line * across.taps + int64_t(tap));
          sums[pixel] = math.multiplyAdd(input, weight, sums[pixel]);
        }
      }
      return sums;
    };
    Values sums = builder.reduce(
        0, down.taps, down.taps, Values(across.step, math.splat(0, lanes.count)),
        [&](const Dim &line, ValueRange carried) {
          return builder.reduce(0, members, members, carried, std::bind_front(addLine, line));
        });
    for (auto [pixel, sum] : llvm::enumerate(sums))
      builder.store(sum, totals, int64_t(pixel) * depth + channel, lanes);
  }

  void finishStrip(const Dim &row, const Dim &channel, const Lanes &lanes) {
    builder.loop(0, min(across.output - at.column, across.step), across.step,
                 [&](const Dim &pixel) {
                   ElementEmitter(builder, lanes)
                       .storeResults(op, getIndex(at.row + row, at.column + pixel, channel),
                                     builder.load(totals, pixel * depth + lanes.lane, lanes));
                 });
  }

  KernelBuilder &builder;
  ConvOp op;
  Type type;
  Arithmetic math;
  Axis down, across;
  int64_t channels, members, width;
  int64_t depth; ///< The channels of a patch: a cache line.
  Pieces pieces;
  Value patch, filter, totals;
  Place at;
};

} // namespace

void scheduleNarrowGroups(KernelBuilder &builder, ConvOp op) { NarrowGroups(builder, op).emit(); }

} // namespace dropforge
