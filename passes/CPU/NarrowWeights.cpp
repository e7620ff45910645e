// Stores float32 weights in half precision, if that holds each of them exactly.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/Passes/Passes.h"
#include "passes/CPU/ExactHalves.h"
#include "passes/CPU/FewRows.h"

namespace dropforge {

#define GEN_PASS_DEF_NARROWWEIGHTS
#include "dropforge/Passes/Passes.h.inc"

namespace {

class NarrowWeights : public impl::NarrowWeightsBase<NarrowWeights> {
public:
  void runOnOperation() override {
    Target target = getTarget(getOperation());
    SmallVector<OpOperand *> matrices;
    int64_t bytes = 0;
    getOperation().walk([&](Operation *op) {
      if (!streamsWeights(op))
        return;
      bytes += getByteSize(op->getOperand(1)).getConstantTerm();
      if (auto blocks = dyn_cast<BlockMatMulOp>(op))
        matrices.push_back(&blocks.getScaleMutable());
      else if (getElementType(op->getOperand(0)).isF32())
        matrices.push_back(&op->getOpOperand(1));
    });
    if (bytes <= cachedWeightBytes)
      return;

    Narrower narrower{target};
    for (OpOperand *matrix : matrices)
      if (Value narrow = narrower.narrow(matrix->get()))
        matrix->set(narrow);
    getOperation().walk([&](GatherOp op) {
      Value table = getRank(op.getInput()) == 2 ? narrower.narrow(op.getInput()) : nullptr;
      if (!table)
        return;
      IRRewriter rewriter(op);
      GraphBuilder graph(rewriter, op.getLoc());
      Value rows = graph.gather(table, op.getIndices(), int64_t(op.getAxis()));
      rewriter.replaceOp(op, graph.cast(rows, rewriter.getF32Type()));
    });
    numNarrowed +=
        llvm::count_if(narrower.copies, [](auto &copy) { return copy.second != nullptr; });
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }

private:
  struct Narrower {
    /// The constant `wide` in half precision, or null if it is none or would change.
    Value narrow(Value wide) {
      auto constant = wide.getDefiningOp<ConstantOp>();
      if (!constant || !getElementType(wide).isF32() || copies.contains(wide))
        return copies.lookup(wide);
      OpBuilder builder(constant);
      std::optional<HostTensor> half = narrowExactly(HostTensor(constant.getValue()), target);
      return copies[wide] = half ? GraphBuilder(builder, wide.getLoc()).constant(*half) : nullptr;
    }

    const Target &target;
    DenseMap<Value, Value> copies = DenseMap<Value, Value>();
  };
};

} // namespace
} // namespace dropforge
