// Finds the minimum and the maximum of the same rows in one pass. A dynamically quantised model
// takes both of the input of each of its matmuls.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_MERGEEXTREMES
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// The maximum that reduces the same elements as `minimum`, if those are rows of `f32`.
ReduceOp findPartner(ReduceOp minimum) {
  Value input = minimum.getInput();
  ArrayRef<int64_t> axes = minimum.getAxes();
  if (minimum.getKind() != ReduceKind::Min || !getElementType(input).isF32() ||
      axes.front() + int64_t(axes.size()) != getRank(input))
    return nullptr;
  for (Operation *user : input.getUsers())
    if (auto other = dyn_cast<ReduceOp>(user); other && other.getKind() == ReduceKind::Max &&
                                               other.getAxes() == axes &&
                                               other->getBlock() == minimum->getBlock())
      return other;
  return nullptr;
}

struct MergeExtremes : impl::MergeExtremesBase<MergeExtremes> {
  void runOnOperation() override {
    getOperation().walk([&](ReduceOp minimum) {
      ReduceOp maximum = findPartner(minimum);
      if (!maximum)
        return;
      OpBuilder builder(minimum->isBeforeInBlock(maximum) ? minimum : maximum);
      GraphBuilder graph(builder, minimum.getLoc());
      Dim rows = getElementCount(minimum);
      Dim length = product(permute(getShape(minimum.getInput()), minimum.getAxes()));
      Value both = graph.create<ExtremesOp>(getTensorType({2, rows}, builder.getF32Type()),
                                            graph.reshape(minimum.getInput(), {rows, length}));
      minimum.replaceAllUsesWith(graph.reshape(graph.narrow(both, 0, 0, 1), getShape(minimum)));
      maximum.replaceAllUsesWith(graph.reshape(graph.narrow(both, 0, 1, 1), getShape(maximum)));
      ++numMerged;
    });
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }
};

} // namespace
} // namespace dropforge
