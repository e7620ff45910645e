#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/Passes/Passes.h"
#include "mlir/IR/IRMapping.h"
#include "passes/Fusion/FusionGroups.h"

namespace dropforge {

#define GEN_PASS_DEF_FUSE
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Builds one `df.fused`.
class KernelBuilder {
public:
  explicit KernelBuilder(Operation *before) : outside(before), inside(before->getContext()) {
    inside.setInsertionPointToEnd(body.get());
  }

  /// Copies a member of the group into the body.
  void addMember(Operation *op) { members.map(op->getResults(), copy(op)->getResults()); }

  /// Yields `values`, each of which is an input unless a member defines it.
  FusedOp finish(ValueRange values, Location location) {
    YieldOp::create(inside, location, llvm::map_to_vector(values, [&](Value value) {
                      return members.contains(value) ? members.lookup(value) : getArgument(value);
                    }));
    auto fused = FusedOp::create(outside, location, values.getTypes(), inputs, nullptr);
    fused.getBodyRegion().push_back(body.release());
    return fused;
  }

private:
  Operation *copy(Operation *op) {
    IRMapping operands;
    for (OpOperand &use : op->getOpOperands())
      operands.map(use.get(), getOperand(use));
    return inside.clone(*op, operands);
  }

  Value getOperand(OpOperand &use) {
    Value value = use.get();
    if (members.contains(value))
      return members.lookup(value);
    if (!isRecomputed(use))
      return getArgument(value);
    if (!recomputed.contains(value))
      recomputed.map(value, copy(value.getDefiningOp())->getResult(0));
    return recomputed.lookup(value);
  }

  Value getArgument(Value input) {
    if (!arguments.contains(input)) {
      inputs.push_back(input);
      arguments.map(input, body->addArgument(input.getType(), input.getLoc()));
    }
    return arguments.lookup(input);
  }

  OpBuilder outside, inside;
  std::unique_ptr<Block> body = std::make_unique<Block>();
  SmallVector<Value> inputs;
  IRMapping members, recomputed, arguments;
};

void fuse(const FusionGroup &group) {
  Operation *last = group.ops.back();
  KernelBuilder kernel(last);
  for (Operation *op : group.ops)
    kernel.addMember(op);
  auto results = llvm::filter_to_vector(ValueRange(last->getResults()),
                                        [](Value result) { return !result.use_empty(); });
  if (results.empty())
    return;
  results.append(group.shared);
  FusedOp fused = kernel.finish(results, last->getLoc());
  for (auto [result, replacement] : llvm::zip(results, fused.getResults()))
    result.replaceAllUsesWith(replacement);
}

/// A kernel writes each output, so an output that is an input, a constant or another output
/// needs a kernel that copies it.
void copyUnwrittenOutputs(Operation *terminator) {
  DenseSet<Value> written;
  for (OpOperand &output : terminator->getOpOperands()) {
    Value buffer = getViewedValue(output.get());
    if (!isGraphTensor(buffer.getType()))
      continue;
    // The guard that makes two sizes equal may be checked only after the buffer is written.
    bool mayNotFit = getByteSize(buffer) != getByteSize(output.get()) &&
                     (getByteSize(buffer).isDataDependent() ||
                      cast<func::FuncOp>(terminator->getParentOp()).isPrivate());
    if (mayNotFit || !writesBuffers(buffer.getDefiningOp()) || !written.insert(buffer).second)
      output.set(KernelBuilder(terminator).finish(output.get(), buffer.getLoc()).getResult(0));
  }
}

/// A view outside any kernel counts as a reader where it stands, so it should stand late.
void sinkViews(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isView(&op)) {
      auto getPlaceInBlock = [&](Operation *user) { return block.findAncestorOpInBlock(*user); };
      op.moveBefore(*llvm::min_element(llvm::map_range(op.getUsers(), getPlaceInBlock),
                                       std::mem_fn(&Operation::isBeforeInBlock)));
    }
}

struct Fuse : impl::FuseBase<Fuse> {
  void runOnOperation() override {
    for (Block &block : getOperation().getBody()) {
      eraseDeadOps(block);
      sinkViews(block);
      // Readers go first, so that they copy a broadcast before it can become a kernel.
      for (const FusionGroup &group : findFusionGroups(block))
        fuse(group);
      eraseDeadOps(block);
      copyUnwrittenOutputs(block.getTerminator());
    }
  }
};

} // namespace
} // namespace dropforge
