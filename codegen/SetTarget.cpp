// The pass that gives a module its target, for running the other passes by hand.

#include "dropforge/Codegen/Machine.h"
#include "dropforge/Codegen/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_SETTARGET
#include "dropforge/Codegen/Passes.h.inc"

namespace {

struct SetTarget : impl::SetTargetBase<SetTarget> {
  using Base::Base;

  void runOnOperation() override {
    llvm::Expected<Target> target =
        gpu.empty() ? findCpuTarget(triple, cpu) : findGpuTarget(gpu, triple, cpu);
    if (!target) {
      emitError(getOperation().getLoc(), llvm::toString(target.takeError()));
      return signalPassFailure();
    }
    setTarget(getOperation(), *target);
  }
};

} // namespace
} // namespace dropforge
