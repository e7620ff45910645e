// The CPU's schedule for kernels with no leading op. It has a loop order of its own for `df.pack`,
// which packs a GEMM's B at run time if B is not a constant.

#include "codegen/Schedules/Elementwise.h"

#include "dropforge/IR/Ops/MatMul.h"

namespace dropforge {
namespace {

/// In the order of its result, a pack would fill one micro-panel at a time, and so read one cache
/// line from each row of the matrix. Hardware prefetchers do not follow that stride. This order
/// takes a few rows at a time across all micro-panels, and so reads a few sequential streams.
///
/// Returns false if the kernel's result is no pack, or if the matrix's rows are not contiguous.
bool trySchedulePack(KernelBuilder &builder) {
  constexpr int64_t rowsAtOnce = 8;
  auto pack = builder.getResults()[0].first.getDefiningOp<PackOp>();
  if (!pack)
    return false;
  // The result is `[batches..., micro-panels, K, NR]`.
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
  if (builder.needsPerLaneIndices(tryRow))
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

void scheduleCpuElementwise(KernelBuilder &builder) {
  if (!trySchedulePack(builder))
    emitElementwiseRows(builder);
}

} // namespace dropforge
