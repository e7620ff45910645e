#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Random.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_ELIMINATEDROPOUT
#include "dropforge/Passes/Passes.h.inc"

namespace {

LogicalResult eraseUnusedKeys(func::FuncOp main) {
  BitVector unused;
  for (BlockArgument argument : main.getArguments())
    unused.push_back(isa<KeyType>(argument.getType()) && argument.use_empty());
  return main.eraseArguments(unused);
}

struct EliminateDropout : impl::EliminateDropoutBase<EliminateDropout> {
  void runOnOperation() override {
    FailureOr<Mode> mode = getMode(getOperation());
    if (failed(mode))
      return signalPassFailure();
    IRRewriter rewriter(&getContext());
    getOperation().walk([&](DropoutOp dropout) {
      if (!dropout.isActive(*mode))
        dropout.eliminate(rewriter);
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
