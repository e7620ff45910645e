#include "codegen/CPU/ElementwiseRows.h"

#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"

namespace dropforge {
namespace {

/// How many registers of elements a kernel that draws random numbers takes at a time. A Philox
/// block occupies a 64-bit lane and decides eight elements of a dropout, so this many keep two
/// registers of blocks in flight.
constexpr int64_t vectorsIfRandom = 8;

/// The lanes that fill a register with the kernel's widest type, and at least those of `f32`.
int64_t chooseWidth(KernelBuilder &builder) {
  if (builder.drawsRandomNumbers())
    return builder.target.getWidth(builder.getF32Type(), vectorsIfRandom);
  auto isByte = [](Type type) { return !isFloat(type) && getElementBytes(type) == 1; };
  bool hasOnlyBytes = llvm::all_of(builder.getTensorOps(), [&](Operation &op) {
    return llvm::all_of(op.getOperandTypes(), isByte) && llvm::all_of(op.getResultTypes(), isByte);
  });
  return hasOnlyBytes ? builder.target.vectorBytes : builder.target.getLanes(builder.getF32Type());
}

class ElementwiseRows {
public:
  explicit ElementwiseRows(KernelBuilder &builder)
      : builder(builder), shape(getShape(builder.getResults()[0].first)),
        width(chooseWidth(builder)) {}

  void emit() {
    widenIfCopying();
    size_t split = chooseFirstRowAxis();
    ArrayRef<Dim> outer = ArrayRef(shape).take_front(split),
                  inner = ArrayRef(shape).drop_front(split);
    // An item is one piece of one row. Only a row that is longer than a task has several.
    int64_t pieceLength = Target::elementsPerTask;
    Dim length = product(inner), pieces = ceilDiv(length, pieceLength);
    auto emitItem = [&](const Dim &item) {
      Shape grid(outer);
      grid.push_back(pieces);
      Shape index = builder.unravel(item, grid);
      Dim start = index.pop_back_val() * pieceLength, size = length;
      if (pieces != 1)
        size = mod(length, pieceLength) == 0 ? pieceLength
                                             : builder.let(min(length - start, pieceLength));
      builder.loopVectors(size, width, [&](const Dim &position, const Lanes &lanes) {
        emitVector(index, start + position, lanes);
      });
    };
    builder.distribute(product(outer) * pieces, floorDiv(pieceLength, max(length, 1)), emitItem);
  }

private:
  /// A kernel that only gathers or concatenates rows spends most of its time on finding them. So it
  /// moves several registers for each index that it checks, and for each branch.
  void widenIfCopying() {
    constexpr int64_t vectors = 4;
    Block &ops = builder.getTensorOps();
    auto moves = llvm::IsaPred<ConcatOp, GatherOp, ReshapeOp, SliceOp, TransposeOp, func::ReturnOp>;
    if (shape.empty() || mod(shape.back(), vectors * width) != 0 || !llvm::all_of(ops, moves) ||
        llvm::none_of(ops, llvm::IsaPred<ConcatOp, GatherOp>))
      return;
    width *= vectors;
    if (!isContiguousFrom(shape.size() - 1))
      width /= vectors;
  }

  /// A dry run of one vector at an unknown position, in a row of the axes from `split` on.
  bool isContiguousFrom(size_t split) {
    return !builder.needsPerLaneIndices([&] {
      Lanes lanes = builder.makeLanes(width);
      emitVector(builder.makeAnyIndex(ArrayRef(shape).take_front(split)),
                 builder.makeAnyVector(product(ArrayRef(shape).drop_front(split)), lanes), lanes);
    });
  }

  /// Chooses the axes that make up a row. A row that is short, or no multiple of the width, wastes
  /// lanes. So a row takes as many axes as it can, while every access of the kernel stays
  /// contiguous, uniform or shuffled. A broadcast or a transpose is what stops it.
  size_t chooseFirstRowAxis() {
    size_t last = std::max<size_t>(shape.size(), 1) - 1;
    while (last > 0 && shape[last] == 1)
      --last;
    // A last axis of at least eight whole vectors has nothing to gain.
    if (!shape.empty() && mod(shape[last], width) == 0 &&
        isKnownLessOrEqual(8 * width, shape[last]))
      return last;
    for (size_t split = 0; split < last; ++split)
      if (isContiguousFrom(split))
        return split;
    return last;
  }

  /// `index` has the axes before the row, and `position` is along the row.
  void emitVector(Shape index, const Dim &position, const Lanes &lanes) {
    index.append(delinearize(position, ArrayRef(shape).drop_front(index.size())));
    ElementEmitter(builder, lanes).storeResults(index, shape);
  }

  KernelBuilder &builder;
  Shape shape;
  int64_t width;
};

} // namespace

void emitElementwiseRows(KernelBuilder &builder) { ElementwiseRows(builder).emit(); }

} // namespace dropforge
