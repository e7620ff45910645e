// `--df-lower-host`: replaces each entry point with the `plan` and `run` functions of abi.h, and
// gives each kernel the function through which the runtime starts it.

#include "codegen/CPU/CpuTasks.h"
#include "codegen/CUDA/GpuTasks.h"
#include "codegen/Host/PlanFunction.h"
#include "codegen/Host/RunFunction.h"
#include "codegen/KernelInfo.h"
#include "dropforge/Codegen/Passes.h"
#include "dropforge/IR/Ops/Append.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace dropforge {

#define GEN_PASS_DEF_LOWERHOST
#include "dropforge/Codegen/Passes.h.inc"

namespace {

bool isKernel(Operation *function) { return function->hasAttr(tasksAttrName); }

/// Checks that the earlier passes have left nothing in `function` that host code cannot express.
LogicalResult verifyReady(func::FuncOp function, SymbolTable &functions) {
  if (!function->hasAttr(slotsAttrName))
    return function.emitError("the memory is not planned; run --df-plan-memory first");
  for (Operation &op : function.getOps()) {
    auto launch = dyn_cast<LaunchOp>(op);
    if (launch ? !isKernel(functions.lookup(launch.getKernel()))
               : !isa<AppendOp, BindOp, LibraryCallOp, ConstantOp, ReadOp, OutlinedScanOp,
                      OutlinedWhileOp, RequireOp, func::ReturnOp>(op) &&
                     !isView(&op))
      return op.emitOpError("is not a launch of a generated kernel");
  }
  return success();
}

struct LowerHost : impl::LowerHostBase<LowerHost> {
  using Base::Base;
  LowerHost(const LowerHostOptions &options, const WeightLayout &weights)
      : Base(options), givenWeights(&weights) {}

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(getMain(module)))
      return signalPassFailure();
    SymbolTable functions(module);
    SmallVector<func::FuncOp> kernels, entries = getEntryPoints(module);
    SmallVector<Operation *> lowered;
    for (Operation &op : *module.getBody()) {
      auto function = dyn_cast<func::FuncOp>(op);
      if (function && isKernel(function))
        kernels.push_back(function);
      else if (function && failed(verifyReady(function, functions)))
        return signalPassFailure();
      else if (isa<func::FuncOp, TrainingOp, VariableOp, FrozenOp, AdapterOp>(op))
        lowered.push_back(&op);
    }

    bool isGpu = getTarget(module).isGpu();
    size_t symbolCount = getSymbols(module).size();
    if (!isGpu)
      buildCpuTasks(kernels, symbolCount);
    HostCode code(module);
    WeightLayout weights = givenWeights ? *givenWeights : WeightLayout(module);
    RunBuilder runBuilder(code, module, functions, weights, isGpu, guardPages);
    for (func::FuncOp entry : entries) {
      buildPlanFunction(code, functions, entry);
      runBuilder.build(entry);
    }
    for (func::FuncOp kernel : kernels)
      kernel->removeAttr(tasksAttrName);
    for (Operation *op : lowered)
      op->erase();
    if (isGpu)
      buildGpuTasks(module, kernels, symbolCount);
  }

  const WeightLayout *givenWeights = nullptr;
};

} // namespace

std::unique_ptr<Pass> createLowerHost(const LowerHostOptions &options,
                                      const WeightLayout &weights) {
  return std::make_unique<LowerHost>(options, weights);
}

} // namespace dropforge
