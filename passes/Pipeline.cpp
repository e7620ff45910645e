// The order of the graph passes.

#include "dropforge/Passes/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

namespace dropforge {

#define GEN_PASS_REGISTRATION
#include "dropforge/Passes/Passes.h.inc"

static void addSimplification(OpPassManager &function) {
  function.addPass(createFoldConstants());
  function.addPass(createCanonicalizerPass());
  function.addPass(createCSEPass());
}

void buildGraphPipeline(OpPassManager &manager, const GraphPipelineOptions &options) {
  manager.addNestedPass<func::FuncOp>(createUnfuse());
  manager.addPass(createEliminateDropout());

  OpPassManager &function = manager.nest<func::FuncOp>();
  addSimplification(function);
  function.addPass(createFoldBatchNorm());
  function.addPass(createRecognizeLayers());
  addSimplification(function);
  function.addPass(createPropagateLayout());
  function.addPass(
      createPackOperands({options.target.vectorBytes, options.target.vectorRegisters}));
  addSimplification(function);
  if (options.prepack)
    function.addPass(createPrepack());
  function.addPass(createAnnotateFusion());
  function.addPass(createFuse());
  function.addPass(createPlanMemory({options.reuseBuffers}));
  function.addPass(createVerifyPlan());
}

void registerGraphPassesAndPipelines() {
  registerGraphPasses();
  PassPipelineRegistration<>("df-inference-pipeline", "Run the graph passes for inference",
                             [](OpPassManager &manager) { buildGraphPipeline(manager, {}); });
}

} // namespace dropforge
