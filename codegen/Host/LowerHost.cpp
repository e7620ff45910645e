#include "codegen/Host/HostFunctions.h"
#include "codegen/Host/Tasks.h"
#include "codegen/KernelInfo.h"
#include "dropforge/Codegen/Passes.h"
#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace dropforge {

#define GEN_PASS_DEF_LOWERHOST
#include "dropforge/Codegen/Passes.h.inc"

namespace {

bool isKernel(Operation *function) { return function->hasAttr(tasksAttrName); }

LogicalResult verifyReady(func::FuncOp function, SymbolTable &functions) {
  if (!function->hasAttr(slotsAttrName))
    return function.emitError("the memory is not planned; run --df-plan-memory first");
  for (Operation &op : function.getOps()) {
    auto launch = dyn_cast<LaunchOp>(op);
    if (launch ? !isKernel(functions.lookup(launch.getKernel()))
               : !isa<BindOp, LibraryCallOp, ConstantOp, ReadOp, OutlinedScanOp, OutlinedWhileOp,
                      RequireOp, func::ReturnOp>(op) &&
                     !isView(&op))
      return op.emitOpError("is not a launch of a generated kernel");
  }
  return success();
}

struct LowerHost : impl::LowerHostBase<LowerHost> {
  using Base::Base;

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
      else if (isa<func::FuncOp, TrainingOp, VariableOp>(op))
        lowered.push_back(&op);
    }

    bool isGpu = getTarget(module).isGpu();
    size_t symbolCount = getSymbols(module).size();
    if (!isGpu)
      buildCpuTasks(kernels, symbolCount);
    buildHostFunctions(module, {guardPages}, entries);
    for (func::FuncOp kernel : kernels)
      kernel->removeAttr(tasksAttrName);
    for (Operation *op : lowered)
      op->erase();
    if (isGpu)
      buildGpuTasks(module, kernels, symbolCount);
  }
};

} // namespace
} // namespace dropforge
