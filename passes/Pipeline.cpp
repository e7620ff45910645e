// The order of the graph passes.

#include "dropforge/Passes/Passes.h"
#include "dropforge/Passes/Training.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

namespace dropforge {

#define GEN_PASS_REGISTRATION
#include "dropforge/Passes/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "dropforge/Passes/Training.h.inc"

namespace {

/// A named pipeline must not pass for another: that could remove dropout from training.
struct RequireMode : PassWrapper<RequireMode, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(RequireMode)
  explicit RequireMode(Mode expected) : expected(expected) {}

  void runOnOperation() override {
    FailureOr<Mode> mode = getMode(getOperation());
    if (mode == expected)
      return markAllAnalysesPreserved();
    if (succeeded(mode))
      emitError(getOperation().getLoc()) << "the module's mode is " << stringifyMode(*mode)
                                         << "; use --df-" << stringifyMode(*mode) << "-pipeline";
    signalPassFailure();
  }

  Mode expected;
};

struct PipelineFlags : PassPipelineOptions<PipelineFlags> {
  Option<bool> prepack{*this, "prepack", llvm::cl::desc("Pack constant weights"),
                       llvm::cl::init(true)};
  Option<bool> fuseDropout{*this, "fuse-dropout", llvm::cl::desc("Let dropout share a kernel")};
  Option<bool> cuda{*this, "cuda", llvm::cl::desc("Call cuDNN and cuBLASLt")};
};

void registerPipeline(Mode mode) {
  std::string name = stringifyMode(mode).str();
  PassPipelineRegistration<PipelineFlags>(
      "df-" + name + "-pipeline", "Run the graph passes on a module for " + name,
      [mode](OpPassManager &manager, const PipelineFlags &flags) {
        manager.addPass(std::make_unique<RequireMode>(mode));
        buildGraphPipeline(manager, {.target = {.isGpu = flags.cuda},
                                     .prepack = flags.prepack,
                                     .fuseDropout = flags.fuseDropout});
      });
}

void addSimplification(OpPassManager &function) {
  function.addPass(createFoldConstants());
  function.addPass(createCanonicalizerPass());
  function.addPass(createCSEPass());
}

} // namespace

void buildGraphPipeline(OpPassManager &manager, const GraphPipelineOptions &options) {
  const Target &target = options.target;
  bool cudnnDropout = options.cudnnDropout && !options.fuseDropout;
  manager.addNestedPass<func::FuncOp>(createUnfuse());
  manager.addPass(createEliminateDropout());
  if constexpr (DROPFORGE_TRAINING)
    manager.addPass(createAddLoss());

  OpPassManager &layers = manager.nest<func::FuncOp>();
  addSimplification(layers);
  layers.addPass(createFoldBatchNorm());
  layers.addPass(createRecognizeLayers());
  addSimplification(layers);
  if (target.isGpu)
    layers.addPass(createStackRecurrent({cudnnDropout, options.tf32}));
  layers.addPass(createPropagateLayout());
  if constexpr (DROPFORGE_TRAINING) {
    manager.addPass(createChooseStateLayout());
    manager.addPass(createDifferentiate());
    manager.addPass(createAddOptimizer());
  }

  OpPassManager &operands = manager.nest<func::FuncOp>();
  if (target.isGpu) {
    addSimplification(operands);
    operands.addPass(createCallLibraries({cudnnDropout, options.tf32}));
  }
  operands.addPass(createDecompose());
  operands.addPass(createSplitSums());
  if (!target.isGpu)
    operands.addPass(createPackOperands({target.vectorBytes, target.vectorRegisters}));
  addSimplification(operands);
  if (options.prepack)
    operands.addPass(createPrepack());
  manager.addPass(createOutlineScans());

  OpPassManager &kernels = manager.nest<func::FuncOp>();
  kernels.addPass(createRematerialize());
  kernels.addPass(createAnnotateFusion({options.fuseDropout}));
  kernels.addPass(createFuse());
  kernels.addPass(createPlanMemory({options.reuseBuffers}));
  kernels.addPass(createVerifyPlan());
}

void registerGraphPassesAndPipelines() {
  registerGraphPasses();
  if constexpr (DROPFORGE_TRAINING)
    registerTrainingPasses();
  registerPipeline(Mode::Inference);
  registerPipeline(Mode::Training);
}

} // namespace dropforge
