// Removes the dropouts that can drop nothing in the module's mode.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Random.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_ELIMINATEDROPOUT
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Removes the random generator's key from the arguments of `function`, if no op reads it.
LogicalResult eraseUnusedKeys(func::FuncOp function) {
  llvm::BitVector unused;
  for (BlockArgument argument : function.getArguments())
    unused.push_back(isa<KeyType>(argument.getType()) && argument.use_empty());
  return function.eraseArguments(unused);
}

struct EliminateDropout : impl::EliminateDropoutBase<EliminateDropout> {
  void runOnOperation() override {
    FailureOr<Mode> mode = getMode(getOperation());
    if (failed(mode))
      return signalPassFailure();
    IRRewriter rewriter(&getContext());
    getOperation().walk([&](DropoutOp dropout) {
      if (dropout.isActive(*mode)) {
        ++numKept;
      } else {
        dropout.eliminate(rewriter);
        ++numEliminated;
      }
    });
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      llvm::for_each(function.getBody(), eraseDeadOps);
      if (function.isPublic() && !function.isExternal() && failed(eraseUnusedKeys(function)))
        return signalPassFailure();
    }
  }
};

} // namespace
} // namespace dropforge
