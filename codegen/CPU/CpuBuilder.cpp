#include "codegen/CPU/CpuBuilder.h"

namespace dropforge {

void CpuBuilder::forEachPixel(ArrayRef<Dim> image, Type elementType, int64_t workPerElement,
                              bool joinsPixels,
                              function_ref<void(ArrayRef<Dim>, const Lanes &)> body) {
  // Most of a window's reads hit the cache, so a task can do more than one that streams memory.
  constexpr int64_t workPerTask = 4 * Target::elementsPerTask, shortestPiece = 256;
  Shape grid(image.drop_back(2));
  Dim length = image[grid.size()], channels = image.back(),
      workPerPixel = channels * workPerElement;
  Dim piece = ceilDiv(workPerTask / shortestPiece, max(workPerPixel, 1)) * shortestPiece;
  grid.push_back(ceilDiv(length, piece));
  Dim itemsPerTask = floorDiv(workPerTask, max(min(length, piece) * workPerPixel, 1));
  distribute(product(grid), itemsPerTask, [&](const Dim &item) {
    Shape row = unravel(item, grid);
    Dim begin = row.pop_back_val() * piece;
    Dim end = grid.back() == 1 ? length : let(min(begin + piece, length));
    auto emitVector = [&](const Dim &column, const Dim &channel, const Lanes &lanes) {
      Shape index = row;
      index.append({column, channel});
      body(index, lanes);
    };
    auto emitPixel = [&](const Dim &column) {
      loopVectors(channels, chooseChannelWidth(*this, elementType),
                  std::bind_front(emitVector, column));
    };
    if (!joinsPixels || !channels.isStatic() || !isKnownLessOrEqual(channels, fewChannels))
      return loop(begin, end, length, emitPixel);

    // A long window has enough work between its loads and stores to wait for its accumulator.
    bool isLong = channels == 1 && workPerElement > 16 && !isKnownLess(length, shortestPiece);
    int64_t width = target.getWidth(elementType, isLong ? 4 : channels.getConstantTerm());
    loopVectors((end - begin) * channels, width, [&](const Dim &position, const Lanes &lanes) {
      emitVector(begin + floorDiv(position, channels), mod(position, channels), lanes);
    });
  });
}

bool CpuBuilder::canPermute(Type type, int64_t lanes) const {
  return type.isF32() && ((lanes == 8 && target.hasFeature("avx2")) ||
                          (lanes == 16 && target.hasFeature("avx512f")));
}

Value CpuBuilder::permuteLanes(Value vector, Value places) {
  StringRef intrinsic =
      getLaneCount(vector) == 8 ? "llvm.x86.avx2.permps" : "llvm.x86.avx512.permvar.sf.512";
  return LLVM::CallIntrinsicOp::create(*this, vector.getType(), getStringAttr(intrinsic),
                                       ValueRange{vector, places})
      .getResult(0);
}

} // namespace dropforge
