#include "codegen/CPU/ElementwiseRows.h"

namespace dropforge {
namespace {

/// How many registers of elements a kernel that draws random numbers takes at a time. A Philox
/// block occupies a 64-bit lane and decides eight elements of a dropout, so this many keep two
/// registers of blocks in flight.
constexpr int64_t vectorsIfRandom = 8;

class ElementwiseRows {
public:
  explicit ElementwiseRows(KernelBuilder &builder)
      : builder(builder), shape(getShape(builder.getResults()[0].first)),
        width(builder.target.getWidth(builder.getF32Type(),
                                      builder.drawsRandomNumbers() ? vectorsIfRandom : 1)) {}

  void emit() {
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
  /// Chooses the axes that make up a row. A row that is short, or no multiple of the width, wastes
  /// lanes. So a row takes as many axes as it can, while every access of the kernel stays
  /// contiguous or uniform. A broadcast or a transpose is what stops it.
  size_t chooseFirstRowAxis() {
    size_t last = std::max<size_t>(shape.size(), 1) - 1;
    while (last > 0 && shape[last] == 1)
      --last;
    // A last axis of at least eight whole vectors has nothing to gain.
    if (!shape.empty() && mod(shape[last], width) == 0 &&
        isKnownLessOrEqual(8 * width, shape[last]))
      return last;
    // Try the longest row first, with a dry run of one vector at an unknown position.
    for (size_t split = 0; split < last; ++split) {
      auto tryVector = [&] {
        auto anyIndex = [&](const Dim &size) { return builder.bind(builder.emit(0), size); };
        Lanes lanes = builder.makeLanes(width);
        Dim vectors = max(floorDiv(product(ArrayRef(shape).drop_front(split)), width), 2);
        emitVector(llvm::map_to_vector<4>(ArrayRef(shape).take_front(split), anyIndex),
                   anyIndex(vectors) * width + lanes.lane, lanes);
      };
      if (!builder.needsPerLaneIndices(tryVector))
        return split;
    }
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
