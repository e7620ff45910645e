#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_ELIMINATEDROPOUT
#include "dropforge/Passes/Passes.h.inc"

namespace {

void eliminate(DropoutOp dropout) {
  IRRewriter rewriter(dropout);
  if (!dropout.getMask().use_empty()) {
    Value allKept = GraphBuilder(rewriter, dropout.getLoc()).splat(1, dropout.getMask());
    dropout.getMask().replaceAllUsesWith(allKept);
  }
  dropout.getOutput().replaceAllUsesWith(dropout.getInput());
  dropout.erase();
}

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
    getOperation().walk([&](DropoutOp dropout) {
      if (mode == Mode::Inference && dropout.getMode() != DropoutMode::Always)
        eliminate(dropout);
    });
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal() && failed(eraseUnusedKeys(function)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace dropforge
