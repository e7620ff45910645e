// Splits the ops that would leave most of a GPU idle into stages, each of which has many blocks.

#include "dropforge/IR/Ops/LayerNorm.h"
#include "dropforge/IR/Ops/Pool.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Scatter.h"
#include "dropforge/IR/Ops/Softmax.h"
#include "dropforge/IR/Ops/Sort.h"
#include "dropforge/Passes/Passes.h"
#include "passes/CUDA/Stages/Stages.h"

namespace dropforge {

#define GEN_PASS_DEF_SPLITINTOSTAGES
#include "dropforge/Passes/Passes.h.inc"

namespace {

struct SplitIntoStages : impl::SplitIntoStagesBase<SplitIntoStages> {
  /// The reductions come last, since the other rewrites make some.
  void runOnOperation() override {
    split<SoftmaxOp, SoftmaxGradientOp, LayerNormOp, LayerNormGradientOp>(numRows);
    split<PoolOp>(numPools);
    split<ScatterOp>(numScatters);
    split<SortOp>(numSorts);
    split<CumulateOp>(numScans);
    split<ReduceOp>(numReductions);
  }

  template <typename... Ops>
  void split(PassStatistic &counter) {
    auto visit = [&](auto op) {
      IRRewriter rewriter(op);
      GraphBuilder graph(rewriter, op.getLoc());
      if (Value replacement = splitIntoStages(graph, op)) {
        rewriter.replaceOp(op, replacement);
        ++counter;
      }
    };
    (getOperation().walk([&](Ops op) { visit(op); }), ...);
  }
};

} // namespace
} // namespace dropforge
