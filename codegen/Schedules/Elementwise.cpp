// The schedule for kernels of elementwise and data-movement ops: rows of vectors.

#include "codegen/Schedules/Schedule.h"
#include "dropforge/IR/Ops/MatMul.h"

namespace dropforge {
namespace {

/// The generator gives eight dropout decisions in each 64-bit lane, so this fills two vectors.
constexpr int64_t vectorsPerDraw = 8;

class Sweep {
public:
  explicit Sweep(KernelBuilder &builder)
      : builder(builder), shape(getShape(builder.getResults()[0].first)),
        width(builder.target.getWidth(builder.getF32Type(),
                                      builder.drawsRandomNumbers() ? vectorsPerDraw : 1)) {}

  void emit() {
    size_t split = chooseRowStart();
    ArrayRef<Dim> outer = ArrayRef(shape).take_front(split),
                  inner = ArrayRef(shape).drop_front(split);
    Dim length = product(inner), pieces = ceilDiv(length, builder.elementsPerTask);
    builder.distribute(product(outer) * pieces, floorDiv(builder.elementsPerTask, max(length, 1)),
                       [&](const Dim &item) {
                         Shape grid(outer);
                         grid.push_back(pieces);
                         Shape index = builder.unravel(item, grid);
                         Dim start = index.pop_back_val() * builder.elementsPerTask, size = length;
                         if (pieces != 1)
                           size = mod(length, builder.elementsPerTask) == 0
                                      ? builder.elementsPerTask
                                      : builder.let(min(length - start, builder.elementsPerTask));
                         builder.loopVectors(size, width,
                                             [&](const Dim &position, const Lanes &lanes) {
                                               emitVector(index, start + position, lanes);
                                             });
                       });
  }

private:
  /// Short or ragged rows waste lanes, so a row spans as many of the last axes as it can while
  /// every access stays contiguous.
  size_t chooseRowStart() {
    size_t last = std::max<size_t>(shape.size(), 1) - 1;
    while (last > 0 && shape[last] == 1)
      --last;
    if (int64_t span = width * builder.target.getThreadsPerTask();
        !shape.empty() && mod(shape[last], span) == 0 && isKnownLessOrEqual(8 * span, shape[last]))
      return last;
    for (size_t split = 0; split < last; ++split) {
      auto tryVector = [&] {
        auto anyIndex = [&](const Dim &size) { return builder.bind(builder.emit(0), size); };
        Lanes lanes = builder.makeLanes(width);
        Dim vectors = max(floorDiv(product(ArrayRef(shape).drop_front(split)), width), 2);
        emitVector(llvm::map_to_vector<4>(ArrayRef(shape).take_front(split), anyIndex),
                   anyIndex(vectors) * width + lanes.lane, lanes);
      };
      if (!builder.wouldScatter(tryVector))
        return split;
    }
    return last;
  }

  void emitVector(Shape index, const Dim &position, const Lanes &lanes) {
    index.append(delinearize(position, ArrayRef(shape).drop_front(index.size())));
    ElementEmitter(builder, lanes).storeResults(index, shape);
  }

  KernelBuilder &builder;
  Shape shape;
  int64_t width;
};

/// In the result's order, packing would take one cache line from each row of the matrix, and no
/// prefetcher follows that. So it takes a few rows at a time across all panels, if they are
/// contiguous.
bool trySweepingPanels(KernelBuilder &builder) {
  constexpr int64_t rowsAtOnce = 8;
  auto pack = builder.getResults()[0].first.getDefiningOp<PackOp>();
  if (!pack)
    return false;
  Shape shape = getShape(pack), grid(ArrayRef(shape).drop_back(3));
  Dim panels = shape[grid.size()], depth = shape[grid.size() + 1];
  auto emitRow = [&](Shape index) {
    Lanes lanes = builder.makeLanes(shape.back().getConstantTerm());
    index.push_back(lanes.lane);
    ElementEmitter(builder, lanes).storeResults(index, shape);
  };
  auto tryRow = [&] {
    emitRow(llvm::map_to_vector<4>(ArrayRef(shape).drop_back(), [&](const Dim &size) {
      return builder.bind(builder.emit(0), size);
    }));
  };
  if (builder.wouldScatter(tryRow))
    return false;

  grid.push_back(ceilDiv(depth, rowsAtOnce));
  builder.distribute(
      product(grid), floorDiv(builder.elementsPerTask / rowsAtOnce, max(panels * shape.back(), 1)),
      [&](const Dim &item) {
        Shape index = builder.unravel(item, grid);
        Dim first = index.pop_back_val() * rowsAtOnce;
        builder.loop(0, panels, panels, [&](const Dim &panel) {
          builder.loop(first, min(first + rowsAtOnce, depth), depth, [&](const Dim &row) {
            Shape full = index;
            full.append({panel, row});
            emitRow(full);
          });
        });
      });
  return true;
}

} // namespace

void scheduleElementwise(KernelBuilder &builder) {
  if (!trySweepingPanels(builder))
    Sweep(builder).emit();
}

} // namespace dropforge
