// Flash-Decoding: divides the keys of an attention with few queries into parts, each of which gets
// tasks of its own.

#include "dropforge/IR/Gpu.h"
#include "dropforge/IR/Ops/Attention.h"
#include "dropforge/IR/Target.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_SPLITATTENTION
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// A part has at least this many keys for each query, so that merging the parts costs little.
constexpr int64_t keysPerPart = 64;

Dim countParts(AttentionOp op) {
  Shape keys = getShape(op.getKeys());
  Dim queries = getShape(op.getQueries())[1];
  if (queries == keys[1] || isKnownLess(keys[1], 2 * keysPerPart))
    return 1;
  // A GPU's block waits for each tile of keys in turn, so its parts are single tiles if need be.
  bool isGpu = getTarget(op).isGpu();
  Dim wanted =
      ceilDiv(isGpu ? 4 * Gpu::multiprocessors : Target::wantedTasks, max(keys[0] * keys[2], 1));
  int64_t fewestKeys = isGpu ? keysPerPart / 2 : keysPerPart;
  return max(min(floorDiv(keys[1], fewestKeys * max(queries, 1)), wanted), 1);
}

struct SplitAttention : impl::SplitAttentionBase<SplitAttention> {
  void runOnOperation() override {
    getOperation().walk([&](AttentionOp op) {
      Dim parts = countParts(op);
      if (op.isSplit() || parts == 1 || !op.getStatistics().use_empty())
        return;
      OpBuilder builder(op->getContext());
      builder.setInsertionPointAfter(op);
      Value merged = MergeAttentionOp::create(builder, op.getLoc(), op.getOutput().getType(),
                                              op.getOutput(), op.getStatistics(),
                                              op.getNanToZeroAttr(), op.getEmptyToZeroAttr());
      op.getOutput().replaceAllUsesExcept(merged, merged.getDefiningOp());
      op.setNanToZero(false);
      op.setEmptyToZero(false);
      for (Value result : op->getResults()) {
        Shape shape = getShape(result);
        shape.insert(shape.begin(), parts);
        result.setType(getTensorType(shape, builder.getF32Type()));
      }
      ++numSplit;
    });
  }
};

} // namespace
} // namespace dropforge
