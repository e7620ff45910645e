// Wraps each group that FusionGroups.h finds in a `df.fused`, which becomes one kernel.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/SessionState.h"
#include "dropforge/Passes/Passes.h"
#include "mlir/IR/IRMapping.h"
#include "passes/Fusion/FusionGroups.h"

namespace dropforge {

#define GEN_PASS_DEF_FUSE
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Builds one `df.fused`. Each value from outside that its body reads becomes an input.
class FusedOpBuilder {
public:
  explicit FusedOpBuilder(Operation *before) : outside(before), inside(before->getContext()) {
    inside.setInsertionPointToEnd(body.get());
  }

  /// Copies a member of the group into the body.
  void addMember(Operation *op) { members.map(op->getResults(), copy(op)->getResults()); }

  /// Creates the op, with `values` as its results. It copies any that no member defines.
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
    mlir::IRMapping operands;
    for (OpOperand &use : op->getOpOperands())
      operands.map(use.get(), getOperand(use));
    return inside.clone(*op, operands);
  }

  /// The value inside the body that stands for `use`: a member's result, a recomputed copy of a
  /// cheap producer, or an argument.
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
  mlir::IRMapping members, recomputed, arguments; ///< From values outside to values in the body.
};

/// Builds the group's `df.fused`, and makes the readers outside use its results. The original ops
/// are left dead.
void fuse(const FusionGroup &group) {
  Operation *last = group.ops.back();
  FusedOpBuilder kernel(last);
  for (Operation *op : group.ops)
    kernel.addMember(op);
  auto results = llvm::filter_to_vector(ValueRange(last->getResults()),
                                        [](Value result) { return !result.use_empty(); });
  if (results.empty())
    return;
  results.append(group.extraResults);
  FusedOp fused = kernel.finish(results, last->getLoc());
  for (auto [result, replacement] : llvm::zip(results, fused.getResults()))
    result.replaceAllUsesWith(replacement);
}

/// Each output must be written by a kernel. So this adds a kernel that copies each output that is
/// an input, a constant or a repeat of another output. Returns the number of copies.
int64_t copyUnwrittenOutputs(func::FuncOp function) {
  int64_t count = 0;
  DenseSet<Value> written;
  SmallVector<OpOperand *> outputs = getWrittenOutputs(function);
  for (OpOperand &output : llvm::make_pointee_range(outputs)) {
    Value buffer = getViewedValue(output.get());
    if (!isGraphTensor(buffer.getType()))
      continue;
    // A view may rely on a shape check to make two sizes equal. With a data-dependent size, or in a
    // loop's body, that check may run after the kernel, which could by then have overrun the
    // output.
    bool mayNotFit = getByteSize(buffer) != getByteSize(output.get()) &&
                     (getByteSize(buffer).isDataDependent() || function.isPrivate());
    if (mayNotFit || !writesBuffers(buffer.getDefiningOp()) || !written.insert(buffer).second) {
      output.set(
          FusedOpBuilder(output.getOwner()).finish(output.get(), buffer.getLoc()).getResult(0));
      ++count;
    }
  }
  return count;
}

/// Moves each view down to its first reader. A view that joins no group counts as a reader at its
/// own position, and an early one would keep its operand from joining the group of a later reader.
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
      // Readers are fused before their producers, so they take their own copies of a broadcast
      // before its uses could be redirected to a kernel.
      for (const FusionGroup &group : findFusionGroups(block)) {
        fuse(group);
        numFused += group.ops.size() - 1;
      }
      eraseDeadOps(block);
      numCopies += copyUnwrittenOutputs(getOperation());
      numKernels += llvm::range_size(block.getOps<FusedOp>());
    }
  }
};

} // namespace
} // namespace dropforge
